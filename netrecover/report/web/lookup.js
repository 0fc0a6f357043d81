// Looks up a zone, a pair, a link or a count: its figures, its pairs, and its place on the map.

import { cellText } from "dataset"
import { button, element, labelled } from "dom"
import { formatNumber } from "format"
import { MAX_DESIRE_LINES, NetworkMap } from "map"
import { sparseRow } from "payload"
import { Table } from "table"

export class Lookup {
  /** `tables` holds the page's Table components by key. `onrow(data, row)` hears of each choice. */
  constructor(host, mapData, tables, onrow) {
    Object.assign(this, { host, tables, onrow, zones: mapData.zones, shown: {} })
    this.panel = element("div", { class: "panel", tabindex: -1, "aria-live": "polite" })
    if (mapData.layout) {
      this.map = new NetworkMap(mapData, {
        onchoose: (mark) => this.chooseMark(mark),
        onframe: () => this.draw(false),
        describe: (mark) => mark && this.describe(mark),
      })
    }
    this.pairs = element("div", { class: "panel" })
    // The host may already hold a chart of the subject's history, which goes between the panels.
    host.prepend(...[tables.pairs && this.form(), this.map?.node, this.panel].filter(Boolean))
    host.append(this.pairs)
  }

  form() {
    const options = this.zones.map((zone) => element("option", { value: zone }))
    const field = () => element("input", { list: "zone-names", placeholder: "any zone", size: 10 })
    const [from, to] = [field(), field()]
    const onsubmit = (event) => {
      event.preventDefault()
      this.chooseNames(from.value.trim(), to.value.trim())
    }
    return element(
      "form",
      { class: "bar", onsubmit, autocomplete: "off" },
      labelled("Origin", from),
      labelled("Destination", to),
      element("button", {}, "Look up"),
      element("datalist", { id: "zone-names" }, options),
    )
  }

  chooseNames(...names) {
    const zones = names.map((name) => {
      const alike = (zone) => zone.trim().toLowerCase() === name.toLowerCase()
      return this.zones.includes(name) ? this.zones.indexOf(name) : this.zones.findIndex(alike)
    })
    const unknown = names.find((name, at) => name && zones[at] < 0)
    if (unknown) this.show({ note: `There is no zone "${unknown}".` })
    else if (names[0] && names[1]) this.show(this.pair(...zones), true)
    else if (names[0]) this.show(this.zone(zones[0], ["out"]), true)
    else this.show(names[1] ? this.zone(zones[1], ["in"]) : {}, true)
  }

  chooseMark(mark) {
    if (!mark) this.show({})
    else if ("zone" in mark) this.show(this.zone(mark.zone))
    else if ("link" in mark) this.show(this.link(mark.link))
    else this.show(this.count(mark.count))
  }

  /** Look up a table's row, and take the reader to it. */
  chooseRow(data, row) {
    const frame = data.places.frames?.[row]
    if (frame >= 0) this.map?.showFrame(frame)
    const { table, rows, links, origins, destinations } = data.places
    if (table && rows[row] >= 0) return this.chooseRow(this.tables[table].data, rows[row])
    if (table) this.show({ note: this.tables[table].data.remark })
    else if (data.key === "counts") this.show(this.count(row), true)
    else if (links) this.show(this.link(sparseRow(links, row)[0]), true)
    else if (destinations) this.show(this.pair(origins[row], destinations[row]), true)
    else if (origins) this.show(this.zone(origins[row]), true)
    this.tables[data.key]?.reveal(row)
    this.host.scrollIntoView({ block: "start" })
    this.panel.focus({ preventScroll: true })
  }

  // Each of the next four gives a subject: the `rows` that describe it, by table; its `links` and
  // `zones`; its `pairs`, as rows of the table of pairs; and perhaps a `note`.

  zone(zone, ways = ["out", "in"]) {
    const rows = this.rowsOf(
      "pairs",
      ({ origins, destinations }, row) =>
        (ways.includes("out") && origins[row] === zone) ||
        (ways.includes("in") && destinations[row] === zone),
    )
    const words = ways.map((way) => (way === "out" ? "from" : "to")).join(" and ")
    return {
      rows: { zones: this.rowsOf("zones", (places, row) => places.origins[row] === zone) },
      zones: [zone],
      pairs: { rows, caption: `Pairs ${words} ${this.zones[zone]}` },
    }
  }

  pair(origin, destination) {
    const rows = this.rowsOf(
      "pairs",
      (places, row) => places.origins[row] === origin && places.destinations[row] === destination,
    )
    const why = this.tables.pairs.data.remark || "The result has no such pair."
    const note = `${this.zones[origin]}->${this.zones[destination]} is not in this page. ${why}`
    const zones = [origin, destination]
    return { rows: { pairs: rows }, zones, pairs: { rows }, note: !rows.length && note }
  }

  link(link) {
    const [links, counts] = ["links", "counts"].map((key) => this.rowsOn(key, link))
    const { places } = this.tables.counts?.data ?? {}
    const size = (row) => sparseRow(places.links, row).length
    // The link's own count says more of it than a screenline that crosses it.
    const [own] = counts
      .filter((row) => this.inFrame(places, row))
      .sort((a, b) => size(a) - size(b))
    const pairs = own === undefined ? null : this.count(own).pairs
    return { rows: { counts, links }, links: [link], pairs }
  }

  count(row) {
    const { data } = this.tables.counts
    const { links, trips } = data.places
    const subject = { rows: { counts: [row] }, links: [...sparseRow(links, row)] }
    if (!trips) return subject
    const [rows, amounts] = ["indices", "data"].map((part) => sparseRow(trips, row, part))
    const held = amounts.reduce((sum, amount) => sum + amount, 0)
    const remark =
      rows.length < trips.pairs[row] &&
      `Of ${formatNumber(trips.pairs[row])} pairs, this page holds ` +
        `${formatNumber(rows.length)} of the heaviest, with ` +
        `${Math.floor((100 * held) / trips.totals[row])}% of the flow here. ` +
        "For all: od.routing.select_link(link, od.flows)."
    const caption = `Pairs that use ${data.label(row)} (select link)`
    const note = !trips.pairs[row] && `No modelled trip passes ${data.label(row)}.`
    return { ...subject, note, pairs: { rows: [...rows], amounts, caption, remark } }
  }

  rowsOf(key, test) {
    const data = this.tables[key]?.data
    return data?.where((row) => test(data.places, row)) ?? []
  }

  rowsOn(key, link) {
    return this.rowsOf(key, ({ links: { starts, indices } }, row) => {
      for (let at = starts[row]; at < starts[row + 1]; at++) if (indices[at] === link) return true
      return false
    })
  }

  inFrame(places, row) {
    if (!this.map || !places.frames) return true
    const [frame, own] = [this.map.frame, places.frames[row]]
    return own === frame || this.map.data.totals[own] === frame
  }

  describe(mark) {
    if ("zone" in mark) return `Zone ${this.zones[mark.zone]}`
    if ("count" in mark) return `Count ${this.tables.counts.data.label(mark.count)}`
    const [row] = this.rowsOn("links", mark.link)
    const { theme, scene } = this.map
    const name = row === undefined ? "" : `${this.tables.links.data.label(row)}. `
    return `${name}${theme.sizeName}: ${formatNumber(scene.sizes[mark.link])}`
  }

  show(subject, bring = false) {
    this.shown = subject
    const found = Object.entries(subject.rows ?? {}).filter(([, rows]) => rows.length)
    const parts = found.map(([key, rows]) => this.figures(this.tables[key], rows))
    if (subject.note) parts.push(element("p", {}, subject.note))
    this.panel.replaceChildren(...parts)
    const listed = subject.pairs?.caption && subject.pairs.rows.length
    this.pairs.replaceChildren(...(listed ? [this.list(subject.pairs)] : []))
    this.draw(bring)
    this.onrow(...(found.length ? [this.tables[found[0][0]].data, found[0][1][0]] : []))
  }

  /** One row as a list of figures, or several, such as one per class, as a table. */
  figures(table, rows) {
    const { data } = table
    const row = rows.find((row) => this.inFrame(data.places, row)) ?? rows[0]
    table.reveal(row)
    const jump = button("Show in the table", () => table.goTo(row))
    if (rows.length > 1) return element("div", {}, this.tableOf(data.subset(rows)), jump)
    const facts = data.columns.slice(data.levels).filter((column) => cellText(column, row))
    const fact = (column) => {
      const text = cellText(column, row)
      const terms = [element("dt", {}, column.name), element("dd", {}, text)]
      return element("div", { class: text.length > 24 && "long" }, terms)
    }
    const heading = element("h3", {}, `${data.noun} ${data.label(row)}`)
    const bar = element("div", { class: "bar" }, heading, jump)
    return element("div", {}, bar, element("dl", {}, facts.map(fact)))
  }

  list({ rows, amounts, caption, remark }) {
    const pairs = this.tables.pairs.data
    const data = pairs.subset(rows, { caption, remark: remark || pairs.remark })
    if (amounts) {
      const { decimals } = data.column(data.orderBy)
      data.orderBy = "Trips counted here"
      data.columns.splice(data.levels, 0, { name: data.orderBy, values: amounts, decimals })
    }
    return this.tableOf(data)
  }

  tableOf(data) {
    return new Table(data, (row) => this.chooseRow(data, row)).node
  }

  draw(bring) {
    const { links = [], zones = [], pairs } = this.shown
    this.map?.select({ links, zones, lines: pairs ? this.desireLines(pairs, zones) : [] }, bring)
  }

  /** The heaviest pairs of the frame that is shown, lightest first, so that the heavy lie on top. */
  desireLines({ rows, amounts }, [zone]) {
    if (!rows.length) return []
    const { data } = this.tables.pairs
    const sizes = data.column(data.orderBy)?.values
    const lines = new Map()
    rows.forEach((row, at) => {
      if (!this.inFrame(data.places, row)) return
      const [origin, destination] = [data.places.origins[row], data.places.destinations[row]]
      if (origin === destination) return
      const way = destination === zone ? "in" : "out"
      const key = origin * this.zones.length + destination
      if (!lines.has(key)) lines.set(key, { origin, destination, way, trips: 0 })
      lines.get(key).trips += amounts?.[at] ?? sizes?.[row] ?? 1
    })
    const drawn = [...lines.values()].filter((line) => line.trips > 0 || lines.size === 1)
    return drawn.sort((a, b) => a.trips - b.trips).slice(-MAX_DESIRE_LINES)
  }
}
