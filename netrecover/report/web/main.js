// Starts the page: the tables and the map first, since a reader needs them first; then the charts.

import { Chart } from "chart"
import { Dataset, cellText } from "dataset"
import { element } from "dom"
import { showHistory } from "history"
import { Lookup } from "lookup"
import { unpack } from "payload"
import { Table } from "table"

const page = await unpack("data")
export const tables = {}
export const charts = []
export let lookup
let history
let lookedUp = []

page.tables.forEach((fields, number) => {
  const data = new Dataset(fields)
  const placed = page.map && Object.keys(data.places).length > 0
  const table = new Table(data, placed ? (row) => lookup.chooseRow(data, row) : null)
  document.getElementById(`table-${number}`).replaceWith(table.node)
  if (data.key) tables[data.key] = table
})
if (page.map) {
  lookup = new Lookup(document.getElementById("lookup"), page.map, tables, (...row) => {
    lookedUp = row
    if (history) showHistory(history, ...row)
  })
}
document.body.dataset.ready = ""

/** What a chart's mark offers: the row of that name in the table, and its place on the map. */
function actions({ table: key, period }, name) {
  const table = tables[key]
  const inPeriod = (row) => !period || cellText(table.data.column("Period"), row) === period
  const [row] = table?.data.where((row) => table.data.label(row) === name && inPeriod(row)) ?? []
  if (row === undefined) return []
  table.reveal(row)
  const offers = [["Show in the table", () => table.goTo(row)]]
  if (table.onchoose)
    offers.push([lookup.map ? "Show on the map" : "Look up", () => table.onchoose(row)])
  return offers
}

let lastInput = -Infinity
for (const type of ["pointerdown", "keydown", "input"]) {
  addEventListener(type, () => (lastInput = performance.now()), { capture: true })
}

/** Drawing a chart blocks the page for a moment, so it waits while the reader is busy. */
async function pause() {
  do await new Promise((resume) => setTimeout(resume, 20))
  while (performance.now() - lastInput < 400)
}

await pause()
for (const script of document.querySelectorAll("script.bokeh")) {
  script.replaceWith(element("script", {}, script.textContent))
}
for (const item of await unpack("charts")) {
  await pause()
  const figure = document.getElementById(item.target_id).closest("figure")
  const [view] = (await Bokeh.embed.embed_item(item)).roots
  const chart = new Chart(figure, view, (name) => actions(figure.dataset, name))
  charts.push(chart)
  if (figure.classList.contains("history")) showHistory((history = chart), ...lookedUp)
}
document.body.dataset.drawn = ""
