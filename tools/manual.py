"""Two extensions that `zensical.toml` names: formulas as MathML, and the API's public names."""

import html
import re

import griffe
import markdown
from markdown.postprocessors import Postprocessor
from math_core import LatexToMathML

import netrecover
from netrecover.summary import Result

_RESULTS = {
    name
    for name in netrecover.__all__
    if Result in getattr(getattr(netrecover, name), "__mro__", ())
}
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


class _ToMathMl(Postprocessor):
    """Browsers draw MathML without scripts, and a formula with a mistake fails the build."""

    def run(self, text):
        converter = LatexToMathML(allow_unreliable_rendering=True)

        def convert(found):
            latex, block = html.unescape(found[2]), found[1] == "div"
            mathml = converter.convert_with_local_state(latex, displaystyle=block)
            return f'<{found[1]} class="formula">{mathml}</{found[1]}>'

        return _FORMULA.sub(convert, text)


class MathMl(markdown.Extension):
    def extendMarkdown(self, md):
        md.postprocessors.register(_ToMathMl(md), "mathml", 0)


class PublicNames(griffe.Extension):
    """Tells the static analysis what `lazy_loader` exports, and what `table_property` makes."""

    def on_package(self, *, pkg, **_):
        if pkg.name == "netrecover":
            pkg.exports = list(netrecover.__all__)

    def on_class_members(self, *, cls, **_):
        # Users never construct a result, so its constructor is left out.
        if cls.name in _RESULTS and "__init__" not in cls.members:
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters()))

    def on_function_instance(self, *, func, **_):
        if any(str(decorator.value) == "table_property" for decorator in func.decorators):
            attribute = griffe.Attribute(
                func.name, annotation=func.returns, docstring=func.docstring, lineno=func.lineno
            )
            attribute.labels.add("property")
            func.parent.set_member(func.name, attribute)
