// Saving a table as CSV.

import { element } from "dom"

const FORMULA = /^'*[=+\-@\t\r]/

/** Text in quotes. As in netrecover's other files, an apostrophe stops a spreadsheet running it. */
function quoted(text) {
  const risky = FORMULA.test(text) && !Number.isFinite(Number(text))
  return text && `"${risky ? "'" : ""}${text.replaceAll('"', '""')}"`
}

function writer({ labels, codes, values }) {
  if (labels) {
    const cells = labels.map(quoted)
    return (row) => cells[codes[row]]
  }
  const digits = values instanceof Float32Array ? 7 : 17
  return (row) => {
    const value = values[row]
    if (Number.isNaN(value)) return ""
    return String(Number(value.toPrecision(digits))).replace("Infinity", "inf")
  }
}

export function saveCsv(data, rows) {
  const writers = data.columns.map(writer)
  const header = data.columns.map((column) => quoted(column.name)).join(",")
  const lines = Array.from(rows, (row) => writers.map((write) => write(row)).join(","))
  // Without a byte-order mark, Excel misreads every letter outside ASCII.
  const text = `\uFEFF${[header, ...lines].join("\r\n")}\r\n`
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }))
  const name = data.caption.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? ["table"]
  element("a", { href, download: `${name.join("-")}.csv` }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}
