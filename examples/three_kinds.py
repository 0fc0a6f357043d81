"""Three kinds of apple: a small sample, and an average that is known exactly.

An orchard ships apples worth 1, 2 and 3 coins. A crate of twenty holds 11, 2 and 7 of them, so
its average is 1.8. The accounts say that the average over all apples is 2.3. What share of the
harvest is of each kind? The figures are those of Giffin and Caticha's example.

Run it as `python examples/three_kinds.py [FOLDER]`. The plots go to FOLDER, by default `out`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from bokeh.layouts import gridplot
from bokeh.plotting import figure, save

import netrecover as nr

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")
worth = pd.Series({"small": 1, "medium": 2, "large": 3}, name="worth")
crate = pd.Series({"small": 11, "medium": 2, "large": 7})

# Before any evidence, every split of the harvest is as likely as any other.
flat = nr.Dirichlet(1, outcomes=worth.index)

# The accounts hold whatever the crate shows, so both go into one call.
together = flat.update(counts=crate, f=worth, mean=2.3)
print(together.summary())

# Had 2.3 been only last year's figure, it would shape the prior, and the crate could overrule it.
in_turn = flat.update(f=worth, mean=2.3).update(counts=crate)
crate_only = flat.update(counts=crate)

# Sanov's estimate takes the crate's frequencies as exact, and has no error bars. A larger crate
# leads somewhere else: to empirical likelihood.
shares = pd.DataFrame(
    {
        "crate only": crate_only.mean(),
        "in turn": in_turn.mean(),
        "together": together.mean(),
        "Sanov": together.sanov(),
        "crate x 1e6": flat.update(counts=1e6 * crate, f=worth, mean=2.3).mean(),
    }
).T
print("", shares.assign(average=shares @ worth).round(4), sep="\n")

# One plot per kind: what is believed about its share.
beliefs = {
    "crate only": (crate_only, "#999999"),
    "average, then crate": (in_turn, "#e69f00"),
    "both together": (together, "#0072b2"),
}
grid = np.linspace(0, 1, 201)
plots = []
for kind in worth.index:
    plot = figure(title=f"Share of {kind} apples", x_axis_label="share", y_axis_label="density")
    for name, (belief, colour) in beliefs.items():
        plot.line(grid, belief.density(kind, grid), color=colour, width=2, legend_label=name)
    plot.vspan(x=together.sanov()[kind], color="black", line_dash="dashed", legend_label="Sanov")
    plot.legend.visible = kind == "medium"
    plots.append(plot)

# The multiplier is zero where the crate already gives the average, and unbounded at 1 and 3.
curve = together.multiplier_curve(np.linspace(1.1, 2.9, 91))
plot = figure(title="The pull of the average", x_axis_label="average worth", y_axis_label="beta")
plot.line(curve.index, curve, color="#0072b2", width=2)
plot.scatter([2.3], [together.multipliers["worth"]], size=9, color="black", legend_label="2.3")
plot.legend.location = "top_left"

folder.mkdir(parents=True, exist_ok=True)
page = gridplot([*plots, plot], ncols=2, width=520, height=340)
print("\nPlots:", save(page, folder / "three_kinds.html", resources="inline", title="Three kinds"))
