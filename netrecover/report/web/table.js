// The one table component: pages, sorting, search and saving.

import { saveCsv } from "csv"
import { cellText } from "dataset"
import { button, element } from "dom"
import { formatNumber } from "format"

const PAGE_ROWS = 10
const SHOWN_WHOLE = 25
const LONG_TEXT = 20

export class Table {
  /** With `onchoose`, each row is a button that calls it with the row's number. */
  constructor(data, onchoose = null) {
    Object.assign(this, { data, onchoose, first: 0, chosen: -1 })
    const paged = data.length > SHOWN_WHOLE
    this.pageRows = paged ? PAGE_ROWS : SHOWN_WHOLE
    this.query = element("input", {
      type: "search",
      placeholder: "Search",
      "aria-label": `Search ${data.caption}`,
      hidden: data.length <= PAGE_ROWS,
      oninput: () => this.filter(),
    })
    this.headings = data.columns.map((column) => {
      const sort = () => this.sort(column, column === this.by ? !this.descending : !column.labels)
      return element("th", { scope: "col", class: alignment(column) }, button(column.name, sort))
    })
    this.body = element("tbody")
    const head = element("thead", {}, element("tr", {}, this.headings))
    const grid = element("table", { "aria-label": data.caption }, head, this.body)
    this.scroller = element("div", { class: "scroller", onscroll: () => this.signal() }, grid)
    this.more = element("p", { class: "more" })
    this.status = element("span", { role: "status" })
    this.back = button("Previous", () => this.turnTo(this.first - this.pageRows))
    this.next = button("Next", () => this.turnTo(this.first + this.pageRows))
    const save = button("Save as CSV", () => saveCsv(data, this.rows))
    this.node = element(
      "div",
      { class: "table", "data-key": data.key || null },
      element("div", { class: "bar" }, element("h3", {}, data.caption), this.query, save),
      this.more,
      this.scroller,
      element("div", { class: "bar pages" }, this.status, paged && [this.back, this.next]),
      data.remark ? element("p", { class: "remark" }, data.remark) : null,
    )
    this.sort(data.column(data.orderBy), true)
    new ResizeObserver(() => this.signal()).observe(this.scroller)
  }

  sort(column, descending) {
    Object.assign(this, { by: column, descending, order: this.data.sorted(column, descending) })
    this.headings.forEach((heading, at) => {
      const way = descending ? "descending" : "ascending"
      heading.setAttribute("aria-sort", this.data.columns[at] === column ? way : "none")
    })
    this.filter()
  }

  filter() {
    this.rows = this.data.search(this.order, this.query.value)
    this.turnTo(0)
  }

  turnTo(first) {
    if (first < 0 || (first > 0 && first >= this.rows.length)) return
    this.first = first
    const shown = this.rows.slice(first, first + this.pageRows)
    this.body.replaceChildren(...Array.from(shown, (row) => this.line(row)))
    // A disabled button would lose the keyboard's focus.
    this.back.ariaDisabled = first === 0
    this.next.ariaDisabled = first + shown.length === this.rows.length
    this.status.textContent = this.describe(shown.length)
    if (this.node.isConnected) this.signal()
  }

  describe(shown) {
    const [from, to, found, all] = [
      this.first + 1,
      this.first + shown,
      this.rows.length,
      this.data.length,
    ].map((number) => formatNumber(number))
    if (!shown) return "No row matches."
    if (found !== all && shown === this.rows.length) return `Found: ${found} of ${all} rows`
    if (found !== all) return `Matches ${from} to ${to} of ${found}, among ${all} rows`
    return shown < this.data.length ? `Rows ${from} to ${to} of ${all}` : ""
  }

  line(row) {
    const cells = this.data.columns.map((column, at) => {
      const text = cellText(column, row)
      const look = { class: `${alignment(column)} ${text.length > LONG_TEXT ? "long" : ""}` }
      if (at > 0) return element("td", look, text)
      // The row's own listener hears this button's click.
      const content = this.onchoose ? button(text, null, { title: "Look up" }) : text
      return element("th", { scope: "row", ...look }, content)
    })
    const onclick = this.onchoose && (() => this.onchoose(row))
    return element(
      "tr",
      { onclick, tabindex: -1, "aria-current": row === this.chosen && "true" },
      cells,
    )
  }

  /** Turn to a row's page and mark the row. */
  reveal(row) {
    this.chosen = row
    if (!this.rows.includes(row)) {
      this.query.value = ""
      this.rows = this.order
    }
    const place = this.rows.indexOf(row)
    this.turnTo(place - (place % this.pageRows))
  }

  /** Also take the reader there. */
  goTo(row) {
    this.reveal(row)
    const line = this.body.querySelector("[aria-current]")
    line.scrollIntoView({ block: "center" })
    ;(line.querySelector("button") ?? line).focus({ preventScroll: true })
  }

  /** Say that columns lie out of sight, and let the keyboard scroll to them. */
  signal() {
    const { scrollWidth, clientWidth, scrollLeft } = this.scroller
    const cut = scrollWidth > clientWidth + 1
    const right = scrollLeft + clientWidth < scrollWidth - 1
    this.more.textContent = right ? "Scroll sideways for more columns →" : "← More columns"
    this.more.hidden = !cut
    this.scroller.classList.toggle("cut", right)
    this.scroller.tabIndex = cut ? 0 : -1
  }
}

function alignment(column) {
  return column.labels ? "text" : "number"
}
