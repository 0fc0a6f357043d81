// Mouse, touch and keyboard on the map. One finger and the plain wheel are left to scroll the page.

import { pointIn } from "dom"

const TAP_SLACK = 6
const KEY_STEP = 40
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }

/** Moves `view`, and calls `moved()`, `hovered(point or null)` and `chose(point)`. */
export function listen(canvas, view, { moved, hovered, chose }) {
  const pointers = new Map()
  let travelled = 0
  const on = (type, listener) => canvas.addEventListener(type, listener, { passive: false })

  on("pointerdown", (event) => {
    if (event.button) return
    travelled = pointers.size ? Infinity : 0
    pointers.set(event.pointerId, pointIn(canvas, event))
    canvas.setPointerCapture(event.pointerId)
  })
  on("pointermove", (event) => {
    const point = pointIn(canvas, event)
    if (!pointers.has(event.pointerId)) return hovered(point)
    const before = grip(pointers)
    pointers.set(event.pointerId, point)
    const after = grip(pointers)
    travelled += Math.hypot(after.x - before.x, after.y - before.y)
    if (travelled < TAP_SLACK || (event.pointerType === "touch" && pointers.size < 2)) return
    view.pan(after.x - before.x, after.y - before.y)
    if (before.span) view.zoomBy(after.span / before.span, [after.x, after.y])
    moved()
  })
  on("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < TAP_SLACK) chose(pointIn(canvas, event))
  })
  on("pointercancel", (event) => pointers.delete(event.pointerId))
  on("pointerleave", () => hovered(null))
  on("touchmove", (event) => event.touches.length > 1 && event.cancelable && event.preventDefault())
  on("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return
    event.preventDefault()
    view.zoomBy(Math.exp(-event.deltaY / 300), pointIn(canvas, event))
    moved()
  })
  on("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return
    if (event.key in ARROWS) view.pan(...ARROWS[event.key].map((way) => way * KEY_STEP))
    else if (event.key === "+" || event.key === "=") view.zoomBy(1.5)
    else if (event.key === "-") view.zoomBy(1 / 1.5)
    else if (event.key === "0") view.reset()
    else if (event.key === "Enter") chose([view.width / 2, view.height / 2], Infinity)
    else return
    event.preventDefault()
    moved()
  })
}

/** The middle of the pointers that are down, and how far apart the first two are. */
function grip(pointers) {
  const [[x0, y0], [x1, y1] = [x0, y0]] = pointers.values()
  return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, span: Math.hypot(x1 - x0, y1 - y0) }
}
