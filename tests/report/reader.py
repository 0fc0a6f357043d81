"""A reader of a report in a browser: what they can see and do."""

import pandas as pd

# Canvas text is not in the page, so it is noted as it is drawn.
NOTE_TEXT = """
window.painted = []
const fill = CanvasRenderingContext2D.prototype.fillText
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  painted.push(text)
  return fill.call(this, text, ...rest)
}
"""


class Reader:
    def __init__(self, browser, touch):
        self.page = page = browser.new_page(offline=True, has_touch=touch, is_mobile=touch)
        self.touch, self.trouble = touch, []
        note, local = self.trouble.append, ("data:", "blob:", "file:")
        page.on("pageerror", note)
        page.on("console", lambda line: _is_trouble(line) and note(line.text))
        page.on("request", lambda request: request.url.startswith(local) or note(request.url))
        page.on("dialog", lambda dialog: (note(dialog.message), dialog.dismiss()))
        page.add_init_script(NOTE_TEXT)
        page.set_default_timeout(90_000)
        self.showing = None

    def open(self, path, width, charts):
        self.trouble.clear()
        self.page.emulate_media(media="screen")
        self.page.set_viewport_size({"width": width, "height": 850})
        if self.showing != (showing := (path, path.stat().st_mtime_ns, width)):
            self.page.goto(path.as_uri())
            self.showing = showing
        self.page.wait_for_selector("body[data-ready]")
        if charts:
            self.page.wait_for_selector("body[data-drawn]")
            self.page.wait_for_function("() => Bokeh.documents.every((doc) => doc.is_idle)")
        return self

    def ask(self, expression, arg=None):
        """The value of a JavaScript expression in the page's `map`, its `charts` and `arg`."""
        return self.page.evaluate(
            "async (arg) => { const { lookup, charts } = await import('main'), map = lookup?.map;"
            f"return {expression} }}",
            arg,
        )

    def table(self, caption):
        heading = self.page.get_by_role("heading", name=caption, exact=True)
        return self.page.locator(".table").filter(has=heading).last

    def rows(self, table):
        """The texts on the table's present page."""
        texts = "(node) => [...node.rows].map((row) => [...row.cells].map((c) => c.textContent))"
        header, *rows = table.locator("table").evaluate(texts)
        return pd.DataFrame(rows, columns=header)

    def save(self, table):
        with self.page.expect_download() as download:
            table.get_by_role("button", name="Save as CSV").click()
        return download.value.path()

    def look_up(self, origin="", destination=""):
        form = self.page.locator("#lookup form")
        form.get_by_label("Origin").fill(str(origin))
        form.get_by_label("Destination").fill(str(destination))
        self.page.keyboard.press("Enter")

    def figures(self):
        """What the panel under the map says of the first thing in it."""
        facts = self.page.locator(".panel dl").first
        names, values = (facts.locator(part).all_text_contents() for part in ("dt", "dd"))
        return dict(zip(names, values, strict=True))

    def subject(self):
        return self.page.locator(".panel h3").first.inner_text()

    def marked(self, caption):
        """The first two cells of the table's marked row."""
        return self.table(caption).locator("[aria-current] > *").all_text_contents()[:2]

    def press(self, node, point):
        """Tap or click at a point of an element."""
        (node.tap if self.touch else node.click)(position=dict(zip("xy", point, strict=True)))

    @property
    def canvas(self):
        return self.page.locator(".sheet > canvas")

    def link_point(self, link):
        """The middle of a link on the map."""
        along = "(await import('scene')).pointAlong(map.scene.lines.get(arg), 0.5).point"
        return self.ask(along, int(link))

    def colour_at(self, point):
        pixel = "[...map.canvas.getContext('2d').getImageData(...arg.map(Math.floor), 1, 1).data]"
        return "#{:02x}{:02x}{:02x}".format(*self.ask(pixel, point))

    def link_styles(self):
        """Each link's entry in the map's key."""
        return self.ask("Array.from(map.scene.styles, (style) => map.theme.key[style].label)")

    def touches(self, *steps):
        """Put fingers down at the first step's points, move them through the rest, and lift."""
        session = self.page.context.new_cdp_session(self.page)
        kinds = ["touchStart", *["touchMove"] * (len(steps) - 1), "touchEnd"]
        for kind, points in zip(kinds, [*steps, []], strict=True):
            fingers = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


def _is_trouble(line):
    # The tests' own reading of pixels draws a warning.
    return line.type in ("error", "warning") and "willReadFrequently" not in line.text


def number(text):
    return float(text.replace(",", ""))
