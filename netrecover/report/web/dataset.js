// A table's data, by column: its cells, and the rows that match a search, in order.

import { formatNumber } from "format"

const collator = new Intl.Collator("en", { numeric: true })

/**
 * A column of numbers has `values` and perhaps `decimals`. A column of text has `labels`, and
 * each row's position among them in `codes`. The first `levels` columns name the row.
 */
export class Dataset {
  constructor(fields) {
    Object.assign(this, { levels: 1, places: {} }, fields)
    this.length = (this.columns[0].values ?? this.columns[0].codes).length
  }

  column(name) {
    return this.columns.find((column) => column.name === name)
  }

  /** The row's name, spelled as Python's `labels.show` spells it. */
  label(row) {
    const parts = this.columns.slice(0, this.levels).map((column) => cellText(column, row))
    const rest = parts.slice(2).map((part) => ` [${part}]`)
    return parts.slice(0, 2).join("->") + rest.join("")
  }

  where(test) {
    const rows = []
    for (let row = 0; row < this.length; row++) if (test(row)) rows.push(row)
    return rows
  }

  /** Some of the rows, as a table of their own. `parentRows` leads back to this one. */
  subset(rows, fields = {}) {
    const take = (values) => values?.constructor.from(rows, (row) => values[row])
    const columns = this.columns.map((column) => ({
      ...column,
      values: take(column.values),
      codes: take(column.codes),
    }))
    const { caption, levels, orderBy } = this
    const places = { table: this.key, rows }
    return new Dataset({ caption, levels, orderBy, columns, places, ...fields })
  }

  /** The rows by a column's values. Missing numbers come last in either direction. */
  sorted(column, descending) {
    const rows = Int32Array.from({ length: this.length }, (_, row) => row)
    if (!column) return rows
    const sign = descending ? -1 : 1
    const keys = Float64Array.from(column.values ?? textRanks(column), (value) =>
      Number.isNaN(value) ? Infinity : sign * value,
    )
    return rows.sort((a, b) => keys[a] - keys[b] || a - b)
  }

  /**
   * Of these rows, those whose text holds every word, whatever the letter case. Whole matches come
   * first, so that zone 1 is not lost among 10 to 199. `a->b` also finds the row from a to b.
   */
  search(rows, query) {
    query = query.trim().toLowerCase()
    if (!query) return rows
    const texts = this.columns.filter((column) => column.labels)
    const ends = query.split(/\s*(?:->|→)\s*/)
    const directed = ends.length === 2 && this.levels > 1
    const having = (columns, test) => {
      const hits = columns.map((column) => column.labels.map((text) => test(text.toLowerCase())))
      return (row) => columns.some((column, at) => hits[at][column.codes[row]])
    }
    const parts = directed
      ? ends.map((end, at) => having([texts[at]], (text) => !end || text === end))
      : query.split(/\s+/).map((word) => having(texts, (text) => text.includes(word)))
    const whole = having(texts, (text) => text === query)
    const partial = rows.filter((row) => !whole(row) && parts.every((part) => part(row)))
    return Int32Array.from([...rows.filter(whole), ...partial])
  }
}

export function textColumn(name, texts) {
  return { name, labels: texts, codes: Int32Array.from(texts.keys()) }
}

export function cellText(column, row) {
  if (column.labels) return column.labels[column.codes[row]]
  return formatNumber(column.values[row], column.decimals)
}

/** Each row's rank in natural order, in which zone 9 comes before zone 10. */
function textRanks({ labels, codes }) {
  const order = [...labels.keys()].sort((a, b) => collator.compare(labels[a], labels[b]))
  const ranks = new Float64Array(labels.length)
  order.forEach((code, rank) => (ranks[code] = labels[code] ? rank : NaN))
  return Float64Array.from(codes, (code) => ranks[code])
}
