// Paints a scene of the map on a canvas.

import { formatNumber, roundDown } from "format"
import { pointAlong } from "scene"

const INK = "#1f2933"
const HIGHLIGHT = "#ffe14d"
export const DESIRE = { out: "#7b3294", in: "#00845f" }
const CROWDED_PIXELS = 14
const MAX_ZONE_NAMES = 60

/** `selection` has the `links` and `zones` to highlight, and the desire `lines`. */
export function paint(context, scene, map, theme, view, selection) {
  Object.assign(context, { lineCap: "round", lineJoin: "round", font: "12px system-ui" })
  context.clearRect(0, 0, view.width, view.height)
  const inView = ([x, y]) => x >= 0 && x <= view.width && y >= 0 && y <= view.height
  const zones = [...map.zones.keys()].filter((zone) => inView(scene.zones[zone]))
  const named = zones.length <= MAX_ZONE_NAMES
  // Many zones go under the links, whose colours they would hide.
  const dot = { symbol: "ring", colour: "#56626e" }
  if (!named) for (const zone of zones) paintSymbol(context, scene.zones[zone], dot, 2.6)
  context.globalAlpha = selection.lines.length ? 0.45 : 1
  paintLinks(context, scene, theme.key, [...scene.lines.keys()])
  context.globalAlpha = 1
  const chosen = selection.links.filter((link) => scene.lines.has(link))
  paintDesireLines(context, scene, selection.lines)
  const halos = chosen.map((link) => scene.lines.get(link))
  stroke(context, halos, INK, scene.widest + 10)
  stroke(context, halos, HIGHLIGHT, scene.widest + 8)
  paintLinks(context, scene, theme.key, chosen)
  for (const { point, style } of scene.pins) paintSymbol(context, point, theme.key[style], 6)
  const chosenZones = selection.zones.filter((zone) => zones.includes(zone))
  paintZones(context, scene, map.zones, view, named ? zones : [], chosenZones)
  if (map.layout.unit) paintScaleBar(context, view, map.layout)
}

function stroke(context, lines, colour, width) {
  context.beginPath()
  for (const line of lines) {
    line.forEach(([x, y], at) => (at ? context.lineTo(x, y) : context.moveTo(x, y)))
  }
  Object.assign(context, { strokeStyle: colour, lineWidth: width })
  context.stroke()
}

function paintLinks(context, scene, key, links) {
  key.forEach((style, number) => {
    const own = links.filter((link) => scene.styles[link] === number)
    // One stroke for all lines of a width is many times faster than one each.
    const byWidth = new Map()
    for (const link of own) {
      const width = Math.round(3 * scene.width(link)) / 3
      if (!byWidth.has(width)) byWidth.set(width, [])
      byWidth.get(width).push(scene.lines.get(link))
    }
    for (const [width, lines] of byWidth) stroke(context, lines, style.colour, width)
    // Where a link is a few pixels long, a symbol keeps its colour from being lost.
    const crowded = scene.usualPixels < CROWDED_PIXELS
    if (crowded && !(style.symbol && own.length < 2000)) return
    for (const link of own) {
      const { point, heading, length } = pointAlong(scene.lines.get(link), crowded ? 0.5 : 0.65)
      if (crowded) paintSymbol(context, point, style, 2.8)
      else if (length > 28) paintArrow(context, point, heading, scene.width(link), style.colour)
    }
  })
}

/** Half an arrowhead, on the side away from the opposite direction. */
function paintArrow(context, [x, y], heading, width, colour) {
  const [cos, sin, size] = [Math.cos(heading), Math.sin(heading), 4 + width / 2]
  context.beginPath()
  for (const [ahead, right] of [
    [size + 2, 0],
    [-size, 0],
    [-size, size + 1],
  ]) {
    context.lineTo(x + ahead * cos - right * sin, y + ahead * sin + right * cos)
  }
  context.fillStyle = colour
  context.fill()
}

export function paintSymbol(context, [x, y], { symbol, colour }, size) {
  if (symbol === "cross") {
    const arms = [1, -1].map((way) => [
      [x - size, y - way * size],
      [x + size, y + way * size],
    ])
    stroke(context, arms, "white", size)
    return stroke(context, arms, colour, size / 2)
  }
  context.beginPath()
  if (symbol === "square") context.rect(x - size, y - size, 2 * size, 2 * size)
  else if (symbol === "triangle") {
    context.moveTo(x, y - 1.5 * size)
    context.lineTo(x + 1.4 * size, y + size)
    context.lineTo(x - 1.4 * size, y + size)
    context.closePath()
  } else context.arc(x, y, size, 0, 2 * Math.PI)
  const hollow = symbol === "ring"
  context.fillStyle = hollow ? "white" : colour
  context.strokeStyle = hollow ? colour : "white"
  context.lineWidth = size / (hollow ? 2.5 : 5)
  context.fill()
  context.stroke()
}

/** Each bends to its right, so that the two directions between two zones both show. */
function paintDesireLines(context, scene, lines) {
  const heaviest = Math.max(...lines.map((line) => line.trips))
  // Many lines of like weight are made thinner, or they would merge into a blot.
  const total = lines.reduce((sum, line) => sum + line.trips, 0)
  const widest = Math.min(7, (120 * heaviest) / total || 7)
  context.globalAlpha = 0.7
  for (const { origin, destination, trips, way } of lines) {
    const [[x0, y0], [x1, y1]] = [scene.zones[origin], scene.zones[destination]]
    const [dx, dy] = [x1 - x0, y1 - y0]
    const arc = Array.from({ length: 17 }, (_, step) => {
      const [part, bend] = [step / 16, (0.25 * step * (16 - step)) / 256]
      return [x0 + part * dx - bend * dy, y0 + part * dy + bend * dx]
    })
    const width = 0.6 + (lines.length > 1 ? widest * (trips / heaviest || 0) : 4)
    stroke(context, [arc], DESIRE[way], width)
    const { point, heading, length } = pointAlong(arc, 0.6)
    if (length > 40 && width > 1.5) paintArrow(context, point, heading, width + 4, DESIRE[way])
  }
  context.globalAlpha = 1
}

function paintZones(context, scene, names, view, zones, chosen) {
  const ring = { symbol: "ring", colour: INK }
  for (const zone of zones) paintSymbol(context, scene.zones[zone], ring, 4)
  for (const zone of chosen) {
    paintSymbol(context, scene.zones[zone], { colour: INK }, 8)
    paintSymbol(context, scene.zones[zone], { colour: HIGHLIGHT }, 5.5)
  }
  const taken = []
  for (const zone of [...chosen, ...zones]) {
    const name = names[zone].length > 24 ? `${names[zone].slice(0, 23)}…` : names[zone]
    const width = context.measureText(name).width
    const [x, y] = scene.zones[zone]
    const left = Math.max(2, Math.min(x - width / 2, view.width - width - 2))
    const covers = (other) =>
      left < other.left + other.width && other.left < left + width && Math.abs(other.y - y) < 13
    if (taken.some(covers)) continue
    taken.push({ left, width, y })
    paintText(context, name, left, y - 10)
  }
}

function paintScaleBar(context, view, { unit, unitsAcross }) {
  const perPixel = unitsAcross / view.scale
  const distance = roundDown(110 * perPixel)
  const [left, right, y] = [10, 10 + distance / perPixel, view.height - 8]
  const bar = [
    [left, y - 4],
    [left, y],
    [right, y],
    [right, y - 4],
  ]
  stroke(context, [bar], "white", 4)
  stroke(context, [bar], INK, 1.2)
  paintText(context, `${formatNumber(distance)} ${unit}`, right + 6, y + 1)
}

function paintText(context, text, x, y) {
  Object.assign(context, { strokeStyle: "white", lineWidth: 3.5, fillStyle: INK })
  context.strokeText(text, x, y)
  context.fillText(text, x, y)
}
