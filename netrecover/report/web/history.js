// The chart of whichever pair, link or count was looked up in a series, over all its times.

/** Show a row's history in the chart, or hide the chart if the page holds none for that row. */
export function showHistory(chart, data, row) {
  const history = data?.places.history
  const at = history?.rows.indexOf(row) ?? -1
  chart.figure.hidden = at < 0
  if (at < 0) return
  const { model } = chart.view
  const lines = chart.hover.renderers
  const [legend] = model.above.filter((part) => part.type === "Legend")
  lines.forEach((line, number) => {
    const [name, values] = Object.entries(history.lines)[number] ?? []
    const { x, when } = line.data_source.data
    const y =
      values?.slice(at * x.length, (at + 1) * x.length) ?? new Float32Array(x.length).fill(NaN)
    line.data_source.data = { x, when, y, name: when.map(() => name ?? "") }
    line.visible = Boolean(name)
    legend.items[number].setv({ label: { value: name ?? "" }, visible: Boolean(name) })
  })
  chart.caption.textContent = `${data.noun} ${data.label(row)} over time`
  chart.readMarks()
}
