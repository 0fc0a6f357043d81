// The one map component: its controls, its key and its canvas.

import { button, dropDown, element, labelled } from "dom"
import { formatNumber, roundDown } from "format"
import { listen } from "gestures"
import { DESIRE, paint, paintSymbol } from "paint"
import { Scene } from "scene"
import { Viewport, boxAround, clamp } from "viewport"

export const MAX_DESIRE_LINES = 100
const NOTHING = { links: [], zones: [], lines: [] }
const MAX_FRAMES_IN_LIST = 12
const PAPER_WIDTH = 760
const REACH = 18
const HINTS = [
  "Click a link or a zone to look it up. Drag to move; hold Ctrl and scroll to zoom.",
  "Tap a link or a zone to look it up. Move and zoom with two fingers.",
]

export class NetworkMap {
  /** `onchoose(mark)` hears of a tap, `onframe()` of a new frame; `describe(mark)` gives a tip. */
  constructor(data, { onchoose, onframe, describe }) {
    const { x, y } = data.layout
    Object.assign(this, { data, theme: data.themes[0], frame: data.start, selection: NOTHING })
    this.view = new Viewport(boxAround(Array.from(x, (east, at) => [east, y[at]])))
    this.canvas = element("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": "Map. Arrow keys move it, + and - zoom, and Enter looks up the middle.",
    })
    this.tip = element("div", { class: "tip", hidden: true })
    this.key = element("div", { class: "key" })
    this.sheet = element("div", { class: "sheet" }, this.canvas, this.zoomButtons(), this.tip)
    const hint = element(
      "p",
      { class: "hint" },
      HINTS[Number(matchMedia("(pointer: coarse)").matches)],
    )
    this.node = element("div", { class: "map" }, this.choices(onframe), this.sheet, this.key, hint)
    listen(this.canvas, this.view, {
      moved: () => this.redrawSoon(),
      chose: (point, reach = REACH) => onchoose(this.scene.nearest(point, reach)),
      hovered: (point) => this.showTip(point, point && describe(this.scene.nearest(point, 8))),
    })
    new ResizeObserver(() => this.printing || this.fitWindow()).observe(this.sheet)
    addEventListener("beforeprint", () => {
      this.printing = true
      this.resize(PAPER_WIDTH, 540, 2.5)
    })
    addEventListener("afterprint", () => {
      this.printing = false
      this.fitWindow()
    })
  }

  choices(onframe) {
    const { themes, frames, frameName } = this.data
    const bar = element("div", { class: "bar choices" })
    if (themes.length > 1) {
      const choose = (at) => this.redraw((this.theme = themes[at]))
      bar.append(
        labelled(
          "Colour by",
          dropDown(
            themes.map((theme) => theme.name),
            choose,
          ),
        ),
      )
    }
    if (frames.length > 1) {
      const choose = (at) => onframe(this.showFrame(at))
      const oninput = (event) => choose(event.target.valueAsNumber)
      this.frameControl =
        frames.length <= MAX_FRAMES_IN_LIST
          ? dropDown(frames, choose)
          : element("input", { type: "range", max: frames.length - 1, oninput })
      this.frameText = element("span", { hidden: frames.length <= MAX_FRAMES_IN_LIST })
      bar.append(labelled(frameName, this.frameControl), this.frameText)
    }
    return bar
  }

  zoomButtons() {
    const control = (text, name, move) =>
      button(text, () => this.redraw(move()), { "aria-label": name, title: name })
    return element(
      "div",
      { class: "zoom" },
      control("+", "Zoom in", () => this.view.zoomBy(2)),
      control("−", "Zoom out", () => this.view.zoomBy(0.5)),
      control("⌂", "Show the whole network", () => this.view.reset()),
    )
  }

  showFrame(frame) {
    this.frame = frame
    this.redraw()
  }

  /** Highlight `links` and `zones`, and draw desire `lines`. If `bring`, move them into view. */
  select(selection, bring = false) {
    const { links, zones, lines } = (this.selection = { ...NOTHING, ...selection })
    const { starts, x, y, zoneX, zoneY, usualLength } = this.data.layout
    const ends = lines.slice(-20).flatMap((line) => [line.origin, line.destination])
    const points = [...zones, ...ends].map((zone) => [zoneX[zone], zoneY[zone]])
    for (const link of links) {
      for (let at = starts[link]; at < starts[link + 1]; at++) points.push([x[at], y[at]])
    }
    const box = boxAround(points)
    // Close enough for a usual link to be some 50 pixels long, and no closer.
    const closest = (50 * this.view.zoom) / (usualLength * this.view.scale)
    if (bring && box[0] < Infinity) this.view.show(box, closest)
    this.redraw()
  }

  fitWindow() {
    const width = this.sheet.clientWidth
    // On a phone, room is left for what a tap looks up.
    this.resize(width, Math.max(280, (width < 600 ? 0.5 : 0.76) * innerHeight), devicePixelRatio)
  }

  resize(width, tallest, density) {
    const [left, bottom, right, top] = this.view.extent
    const height = Math.round(clamp((width * (top - bottom)) / (right - left) + 40, 280, tallest))
    Object.assign(this.view, { width, height })
    Object.assign(this.canvas, { width: width * density, height: height * density })
    this.canvas.getContext("2d").scale(density, density)
    this.redraw()
  }

  redraw() {
    const { data, view, theme, frame } = this
    this.scene = new Scene(data, view, theme, frame)
    paint(this.canvas.getContext("2d"), this.scene, data, theme, view, this.selection)
    this.key.replaceChildren(...this.keyEntries())
    this.tip.hidden = true
    const control = this.frameControl
    if (control?.type === "range") {
      Object.assign(control, { value: frame, ariaValueText: data.frames[frame] })
      this.frameText.textContent = data.frames[frame]
    } else if (control) control.selectedIndex = frame
  }

  redrawSoon() {
    cancelAnimationFrame(this.request)
    this.request = requestAnimationFrame(() => this.redraw())
  }

  keyEntries() {
    const { theme, scene, data } = this
    const entry = (sample, text) => element("span", {}, sample, text)
    const used = new Set([...scene.styles, ...scene.pins.map((pin) => pin.style)])
    const colours = theme.key
      .filter((style, number) => style.label && used.has(number))
      .map((style) => entry(swatch(style, 3), style.label))
    const amount = roundDown(theme.largest)
    const widths = [amount / 5, amount].map((size) =>
      entry(swatch({ colour: "#56626e" }, scene.widthOf(size)), formatNumber(size)),
    )
    const when = data.frames.length > 1 && data.frames[this.frame]
    return [
      element("div", {}, element("b", {}, [theme.name, when].filter(Boolean).join(", ")), colours),
      element("div", {}, element("b", {}, theme.sizeName), widths),
      ...this.desireKey(),
    ]
  }

  desireKey() {
    const { lines } = this.selection
    if (lines.length < 2) return []
    const ways = [...new Set(lines.map((line) => line.way))].sort().reverse()
    const words = ways.length > 1 ? { out: "From the zone", in: "To the zone" } : {}
    const entries = ways.map((way) =>
      element("span", {}, swatch({ colour: DESIRE[way] }, 4), words[way]),
    )
    const widest = formatNumber(Number(lines.at(-1).trips.toPrecision(3)))
    const which = lines.length === MAX_DESIRE_LINES ? `the ${lines.length} heaviest; ` : ""
    const title = `Desire lines (${which}the widest is ${widest})`
    return [element("div", {}, element("b", {}, title), entries)]
  }

  showTip(point, text) {
    this.tip.hidden = !text
    this.canvas.style.cursor = text ? "pointer" : ""
    if (!text) return
    this.tip.textContent = text
    const left = clamp(point[0] + 12, 0, this.view.width - this.tip.offsetWidth)
    Object.assign(this.tip.style, { left: `${left}px`, top: `${point[1] + 16}px` })
  }
}

/** A sample of a line and its symbol, for the key. */
function swatch(style, width) {
  const canvas = element("canvas", { width: 52, height: 28 })
  const context = canvas.getContext("2d")
  context.scale(2, 2)
  context.fillStyle = style.colour
  context.fillRect(0, 7 - width / 2, 26, width)
  if (style.symbol) paintSymbol(context, [13, 7], style, 4.5)
  return canvas
}
