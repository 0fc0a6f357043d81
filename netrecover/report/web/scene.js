// The map's marks in pixels, for one view, theme and frame. It is painted, and searched for a tap.

import { clamp } from "viewport"

const THINNEST = 0.8
const GAP = 0.4

export class Scene {
  constructor(map, view, theme, frame) {
    const { starts, x, y, zoneX, zoneY, usualLength } = map.layout
    const project = view.projection()
    const count = starts.length - 1
    // A theme that is the same in every frame holds only one.
    const inFrame = (values) => values.subarray((frame * count) % values.length).subarray(0, count)
    this.sizes = inFrame(theme.sizes)
    this.styles = inFrame(theme.styles)
    this.usualPixels = usualLength * view.scale
    this.widest = clamp(this.usualPixels / 9, 4.5, 10)
    this.largest = theme.largest
    this.zones = Array.from(zoneX, (east, zone) => project(east, zoneY[zone]))
    this.lines = new Map()
    const outside = (axis, end) => (line) =>
      line.every((point) => point[axis] < -20) || line.every((point) => point[axis] > end + 20)
    const [beside, beyond] = [outside(0, view.width), outside(1, view.height)]
    for (let link = 0; link < count; link++) {
      const line = []
      for (let at = starts[link]; at < starts[link + 1]; at++) line.push(project(x[at], y[at]))
      if (beside(line) || beyond(line)) continue
      this.lines.set(link, keepRight(line, this.width(link) / 2 + GAP))
    }
    this.pins = []
    theme.pins.link.forEach((link, pin) => {
      const { along, style, row, frame: frames } = theme.pins
      if (frames[pin] !== frame || !this.lines.has(link)) return
      const { point } = pointAlong(this.lines.get(link), along[pin])
      this.pins.push({ point, style: style[pin], row: row[pin] })
    })
  }

  /** A line's width is in proportion to its amount, above a least that stays visible. */
  widthOf(size) {
    return THINNEST + (this.widest - THINNEST) * clamp(size / this.largest || 0, 0, 1)
  }

  width(link) {
    return Math.max(this.widthOf(this.sizes[link]), this.styles[link] ? 2 : 0)
  }

  /** The mark nearest to a point, as `{count}`, `{zone}` or `{link}`; null if none is in reach. */
  nearest(point, reach) {
    let found = null
    const offer = (distance, mark) => {
      if (distance < reach) [reach, found] = [distance, mark]
    }
    const from = ([x, y]) => Math.hypot(x - point[0], y - point[1])
    // Symbols lie on top of the links, and counted links are what a reader most often means.
    for (const pin of this.pins) offer(from(pin.point) - 8, { count: pin.row })
    this.zones.forEach((zone, at) => offer(from(zone) - 7, { zone: at }))
    const favour = this.usualPixels < 25 ? 4 : 0
    for (const [link, line] of this.lines) {
      for (let at = 1; at < line.length; at++) {
        const distance = distanceToSegment(point, line[at - 1], line[at])
        offer(distance - (this.styles[link] ? favour : 0), { link })
      }
    }
    return found
  }
}

/** A line moved to the right of its direction of travel, so that both directions show. */
function keepRight(line, pixels) {
  return line.map(([x, y], at) => {
    const [x0, y0] = line[Math.max(at - 1, 0)]
    const [x1, y1] = line[Math.min(at + 1, line.length - 1)]
    const share = pixels / (Math.hypot(x1 - x0, y1 - y0) || 1)
    return [x - (y1 - y0) * share, y + (x1 - x0) * share]
  })
}

/** The point at a share of a line's length, the heading there, and that length. */
export function pointAlong(line, share) {
  const steps = line.slice(1).map(([x, y], at) => Math.hypot(x - line[at][0], y - line[at][1]))
  const length = steps.reduce((sum, step) => sum + step)
  let [left, at] = [share * length, 0]
  while (at < steps.length - 1 && left > steps[at]) left -= steps[at++]
  const [[x0, y0], [x1, y1]] = [line[at], line[at + 1]]
  const part = left / (steps[at] || 1)
  const point = [x0 + part * (x1 - x0), y0 + part * (y1 - y0)]
  return { point, heading: Math.atan2(y1 - y0, x1 - x0), length }
}

function distanceToSegment([x, y], [x0, y0], [x1, y1]) {
  const [dx, dy] = [x1 - x0, y1 - y0]
  const part = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1), 0, 1)
  return Math.hypot(x - x0 - part * dx, y - y0 - part * dy)
}
