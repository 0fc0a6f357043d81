// A bokeh chart in the page. Bokeh serves the mouse; this adds touch, the keyboard and paper.

import { Dataset, cellText, textColumn } from "dataset"
import { button, element, pointIn } from "dom"
import { Table } from "table"

const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }
const HALF_PAGE = 520

export class Chart {
  /** `actions(name)` gives the buttons that lead from a named mark to its row. */
  constructor(figure, view, actions) {
    Object.assign(this, { figure, view, actions })
    this.hover = view.model.toolbar.tools.find((tool) => tool.type === "HoverTool")
    this.caption = figure.querySelector("figcaption")
    this.plot = figure.querySelector(".plot")
    this.ring = element("div", { class: "ring", hidden: true })
    this.readout = element("div", { class: "bar readout", role: "status" })
    this.paper = element("canvas", { class: "paper" })
    this.values = element("details", { ontoggle: () => this.listValues() })
    this.plot.append(this.ring)
    figure.append(this.paper)
    addEventListener("beforeprint", () => this.copyToPaper())
    new ResizeObserver(() => this.measure()).observe(this.plot)
    if (!this.hover) return
    figure.append(this.readout, this.values)
    Object.assign(this.plot, { tabIndex: 0, role: "application" })
    this.plot.ariaLabel = `${this.caption.textContent}. Arrow keys step through its values.`
    this.plot.addEventListener("click", (event) => this.tap(pointIn(view.el, event)))
    this.plot.addEventListener("keydown", (event) => this.step(event))
    this.readMarks()
  }

  /** The marks and their values, which are those that bokeh's tooltips show. */
  readMarks() {
    const { renderers, tooltips } = this.hover
    this.marks = renderers
      .filter((renderer) => renderer.visible)
      .flatMap((renderer) =>
        Array.from({ length: renderer.data_source.get_length() }, (_, at) => ({ renderer, at })),
      )
    const columns = tooltips.map(([name, template]) => {
      const field = template.match(/\w+/)[0]
      const cells = this.marks.map(({ renderer, at }) => renderer.data_source.data[field][at])
      if (typeof cells[0] === "string") return textColumn(name, cells)
      const single = renderers[0].data_source.data[field] instanceof Float32Array
      return { name, values: (single ? Float32Array : Float64Array).from(cells) }
    })
    this.data = new Dataset({ caption: this.caption.textContent, columns })
    this.current = -1
    this.ring.hidden = true
    this.readout.replaceChildren()
    this.listValues()
  }

  listValues() {
    const summary = this.values.firstChild ?? element("summary", {}, "Values")
    while (summary.nextSibling) summary.nextSibling.remove()
    if (!summary.isConnected) this.values.append(summary)
    if (this.values.open) this.values.append(new Table(this.data).node)
  }

  /** A mark's place in pixels. For a bar, that is its end. */
  position({ renderer: { glyph, data_source }, at }) {
    const value = (name) => data_source.data[glyph[name].field][at]
    const upright = glyph.type === "Quad"
    const x = upright ? (value("left") + value("right")) / 2 : value(glyph.x ? "x" : "right")
    const { x_scale, y_scale } = this.view.frame
    return [x_scale.compute(x), y_scale.compute(value(upright ? "top" : "y"))]
  }

  tap([x, y]) {
    if (!this.view.frame.bbox.contains(x, y)) return
    let [nearest, least] = [-1, Infinity]
    this.marks.forEach((mark, number) => {
      const [across, down] = this.position(mark)
      const { type } = mark.renderer.glyph
      const distance = Math.hypot(type === "HBar" ? 0 : across - x, type === "Quad" ? 0 : down - y)
      if (mark.renderer.visible && distance < least) [nearest, least] = [number, distance]
    })
    if (nearest >= 0) this.read(nearest)
  }

  step(event) {
    if (!(event.key in STEPS) || !this.marks.length) return
    event.preventDefault()
    const from = Math.max(this.current, -Math.max(STEPS[event.key], 0))
    this.read((from + STEPS[event.key] + this.marks.length) % this.marks.length)
  }

  read(number) {
    this.current = number
    const { renderer, at } = this.marks[number]
    const [left, top] = this.position(this.marks[number])
    Object.assign(this.ring.style, { left: `${left}px`, top: `${top}px` })
    this.ring.hidden = !this.view.frame.bbox.contains(left, top)
    const figures = this.data.columns
      .filter((column) => cellText(column, number))
      .map((column) =>
        element("span", {}, `${column.name}: `, element("b", {}, cellText(column, number))),
      )
    const actions = this.actions(renderer.data_source.data.name?.[at])
    this.readout.replaceChildren(...figures, ...actions.map((action) => button(...action)))
  }

  measure() {
    this.ring.hidden = true
    const width = this.plot.clientWidth
    if (width) this.figure.classList.toggle("wide-on-paper", width > HALF_PAGE)
  }

  /** Bokeh cannot redraw in time for the paper's width, so a picture that scales is printed. */
  copyToPaper() {
    if (!this.plot.clientWidth) return
    const { canvas } = this.view.export("png")
    Object.assign(this.paper, { width: canvas.width, height: canvas.height })
    this.paper.style.maxWidth = `${this.plot.clientWidth}px`
    this.paper.getContext("2d").drawImage(canvas, 0, 0)
  }
}
