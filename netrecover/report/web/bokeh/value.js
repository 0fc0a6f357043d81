// The body of a bokeh tooltip formatter for numbers. Bokeh supplies `value`.
if (!isFinite(value)) return "–"
if (value != 0 && Math.abs(value) < 1e-6) return value.toExponential(3)
return value.toLocaleString("en-US", { maximumSignificantDigits: 5 })
