// The body of a bokeh tick formatter for numbers. Bokeh supplies `tick` and `ticks`.
const size = Math.abs(tick)
const reach = Math.max(...ticks.map(Math.abs))
if (size < 1e-9 * reach && ticks[0] <= 0) return "0"
if (size >= 1e15 || size < 1e-4) return Number(tick.toPrecision(10)).toExponential()
const notation = reach >= 1e6 ? "compact" : "standard"
const useGrouping = reach >= 1e4 // A year has no thousands mark.
return tick.toLocaleString("en-US", { notation, useGrouping, maximumSignificantDigits: 10 })
