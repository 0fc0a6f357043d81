// Numbers as a reader sees them.

const formats = new Map()

function spell(value, options) {
  const key = JSON.stringify(options)
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", options))
  return formats.get(key).format(value)
}

/**
 * With `decimals`, a column's digits line up, but a small amount keeps its first digit.
 * Without, a number has five significant digits. A missing one is blank.
 */
export function formatNumber(value, decimals = null) {
  if (Number.isNaN(value)) return ""
  const size = Math.abs(value)
  if (decimals !== null && size < 10 ** -(decimals + 2)) return (0).toFixed(decimals)
  if (size === 0) return "0"
  if (size < 1e-4 || (size >= 1e15 && size < Infinity)) {
    return Number(value.toPrecision(5)).toExponential()
  }
  decimals ??= size >= 1e4 ? 0 : null
  if (decimals === null) return spell(value, { maximumSignificantDigits: 5 })
  if (size < 10 ** -decimals) return spell(value, { maximumSignificantDigits: 1 })
  return spell(value, { minimumFractionDigits: decimals, maximumFractionDigits: decimals })
}

/** The greatest of 1, 2, 5, 10, 20 and so on that is at most this. */
export function roundDown(value) {
  const power = 10 ** Math.floor(Math.log10(value))
  return power * ([5, 2].find((step) => step * power <= value) ?? 1)
}
