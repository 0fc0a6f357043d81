// Elements built without parsing HTML, so that a user's text can only ever be text.

/** An element. Attributes named `onclick` and the like are listeners; false ones are left out. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag)
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value)
    else if (value != null && value !== false) node.setAttribute(name, value)
  }
  node.append(...children.flat().filter((child) => child != null && child !== false))
  return node
}

export function button(text, onclick, attributes = {}) {
  return element("button", { type: "button", onclick, ...attributes }, text)
}

export function labelled(text, control) {
  return element("label", {}, element("span", {}, text), control)
}

/** A drop-down list that reports the position of the choice. */
export function dropDown(options, onchoice) {
  const onchange = (event) => onchoice(event.target.selectedIndex)
  return element(
    "select",
    { onchange },
    options.map((text) => element("option", {}, text)),
  )
}

/** Where a pointer event happened, in pixels from a node's top left corner. */
export function pointIn(node, event) {
  const box = node.getBoundingClientRect()
  return [event.clientX - box.left, event.clientY - box.top]
}
