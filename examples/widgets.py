"""Jaynes's widgets: what to expect of tomorrow's orders, given only their averages.

A factory sells red, yellow and green widgets. A day's orders for each colour may be anything
from 0 to 99, and they have averaged 25, 50 and 5. Then a customer rings to say that at least 40
green ones will be wanted tomorrow.

Run it as `python examples/widgets.py [FOLDER]`. The plots go to FOLDER, by default `out`.
"""

import sys
from pathlib import Path

from bokeh.layouts import gridplot
from bokeh.plotting import figure, save

import netrecover as nr

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")

# A million possible days, held as three lists of a hundred.
ignorant = nr.Discrete.product(red=range(100), yellow=range(100), green=range(100))

# The least committed beliefs with those averages. Each colour gets a factor exp(multiplier * n).
# Yellow's is almost 1, since its average is almost the 49.5 that was expected anyway.
usual = ignorant.update(mean={"red": 25, "yellow": 50, "green": 5})
print(usual.summary())

# The call is an event with probability 1, which is Bayes's conditioning. It is news about one
# day, so it comes in a later update and supersedes the average for green.
tomorrow = usual.update(event=lambda green: green >= 40, probability=1)
print("", tomorrow.summary(), sep="\n")

# Any question is the mean of some function of the orders.
print("\nChance that orders exceed a stock of 150 in all:")
for name, belief in {"on a usual day": usual, "tomorrow": tomorrow}.items():
    chance = belief.expect(lambda red, yellow, green: red + yellow + green > 150)
    print(f"  {name}: {chance:.3f}")

beliefs = {
    "knowing nothing": (ignorant, "#999999", "solid"),
    "given the averages": (usual, "#0072b2", "solid"),
    "after the call": (tomorrow, "#e69f00", "dashed"),
}
plots = []
for colour in ignorant.variables:
    plot = figure(title=f"Orders for {colour}", x_axis_label="widgets", y_axis_label="probability")
    for name, (belief, ink, dash) in beliefs.items():
        marginal = belief.marginal(colour)
        plot.line(marginal.index, marginal, color=ink, line_dash=dash, width=2, legend_label=name)
    plot.y_range.start = 0
    plot.legend.visible = colour == "red"
    plots.append(plot)

curve = usual.multiplier_curve(range(2, 98), moment="red")
plot = figure(title="The pull of an average", x_axis_label="average", y_axis_label="multiplier")
plot.line(curve.index, curve, color="#0072b2", width=2)
plot.scatter(usual.mean(), usual.multipliers, size=9, color=ignorant.variables, line_color="black")

folder.mkdir(parents=True, exist_ok=True)
page = gridplot([*plots, plot], ncols=2, width=520, height=340)
print("\nPlots:", save(page, folder / "widgets.html", resources="inline", title="Widgets"))
