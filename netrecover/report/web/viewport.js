// Which part of the map is in view. The map lies in a unit square, with y upwards.

const MARGIN = 28
const MAX_ZOOM = 20_000

export class Viewport {
  /** `extent` is the whole map's [left, bottom, right, top]. */
  constructor(extent) {
    Object.assign(this, { extent, width: 1, height: 1, zoom: 1 })
    this.reset()
  }

  reset() {
    this.centreOn(this.extent)
    this.zoom = 1
  }

  /** Pixels per unit of the map. */
  get scale() {
    return this.zoom * this.scaleToFit(this.extent)
  }

  /** A function from a point of the map to pixels. */
  projection() {
    const { scale, x, y, width, height } = this
    return (east, north) => [width / 2 + (east - x) * scale, height / 2 - (north - y) * scale]
  }

  pan(right, down) {
    const [left, bottom, east, top] = this.extent
    this.x = clamp(this.x - right / this.scale, left, east)
    this.y = clamp(this.y + down / this.scale, bottom, top)
  }

  /** Zoom so that the pixel at `point` stays where it is. */
  zoomBy(factor, point = [this.width / 2, this.height / 2]) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM)
    const shift = 1 - zoom / this.zoom
    this.zoom = zoom
    this.pan(shift * (point[0] - this.width / 2), shift * (point[1] - this.height / 2))
  }

  /** Show a box with as much again around it, but come no closer than `most`. */
  show(box, most) {
    const zoom = Math.min(most, (0.8 * this.scaleToFit(box)) / this.scaleToFit(this.extent))
    if (zoom < 1.3) return this.reset()
    this.centreOn(box)
    this.zoom = zoom
  }

  centreOn([left, bottom, right, top]) {
    this.x = (left + right) / 2
    this.y = (bottom + top) / 2
  }

  scaleToFit([left, bottom, right, top]) {
    const room = (pixels) => Math.max(pixels - 2 * MARGIN, 1)
    return Math.min(room(this.width) / (right - left), room(this.height) / (top - bottom), 1e9)
  }
}

export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most)
}

/** The box around some [x, y] points. Those without coordinates are skipped. */
export function boxAround(points) {
  const box = [Infinity, Infinity, -Infinity, -Infinity]
  for (const [x, y] of points) {
    if (Number.isNaN(x + y)) continue
    box[0] = Math.min(box[0], x)
    box[1] = Math.min(box[1], y)
    box[2] = Math.max(box[2], x)
    box[3] = Math.max(box[3], y)
  }
  return box
}
