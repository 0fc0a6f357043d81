"""Tutorial: what is a year of schooling worth? A moment model, from a pandas table.

The survey is made up by make_wages.py, so the answer is known: 0.08 on the log wage. People of
high ability both stay longer at school and earn more, and the survey does not record ability.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr

survey = pd.read_csv(Path(__file__).resolve().parents[1] / "data" / "wages.csv")

# 1. A formula without brackets is least squares. It credits schooling with what ability does.
controls = "experience + I(experience**2) + region"
naive = nr.fit_mpd(f"log(wage) ~ {controls} + schooling", survey)
print(f"Least squares: {naive.params['schooling']:.3f}\n")

# 2. Brackets name instruments: things that move schooling, but reach wages in no other way. With
# more of them than needed, the sample cannot meet all moments at once. The estimator reweights the
# rows until it does, by as little as possible. People in one town share a labour market, so towns
# are clusters. Rows that miss the mother's schooling are dropped, and the summary says so.
formula = f"log(wage) ~ {controls} + [schooling ~ distance + mother + father]"
fit = nr.fit_mpd(formula, survey, clusters="town")
print(fit.summary(), "\n")

# 3. How much reweighting that took is a test of the instruments. The implied probabilities show
# which rows, or here which towns, the model has to play down.
print(fit.overid)
change = (fit.probabilities / fit.reference).groupby(survey.town).first()
print("Weight kept by the towns that lose most:", change.nsmallest(3).round(2).to_dict(), "\n")

# 4. A test compares the reweighting needed with and without a restriction. A profile interval
# holds the values that pass. The last interval would be valid even if the instruments were weak.
print(fit.test("schooling = 0.08"))
print(fit.test("region[T.south] = 0, region[T.west] = 0"))
print(fit.conf_int(method="scaled_profile", params="schooling"))
print(nr.weak_instrument_interval(formula, survey, clusters="town"), "\n")

# 5. Gamma says how reweighting is measured. The default, -1, is empirical likelihood. Rather than
# pick one, average them, with the weights that give the least estimated error in what matters.
print(nr.regression_table(fit, gammas=[-1, 0, 1], baselines=True, params="schooling"))
mix = nr.combine_mpd(fit, loss=["schooling"])
print(f"Combined: {mix.params['schooling']:.4f}, with weights {mix.weights.round(2).to_dict()}\n")

# 6. Predictions apply the formula's transforms to new rows, and keep their labels.
people = pd.DataFrame(
    {"schooling": [12, 16], "experience": 10, "region": "north"}, index=["school", "college"]
)
print(np.exp(mix.predict(people)).round(2).rename("wage"), "\n")


# 7. Any model whose moments have mean zero will do. Here the wage itself is exponential in the
# regressors, with an error that multiplies it.
def moments(params, data):
    fitted = params["level"] + params["schooling"] * data.schooling
    error = data.wage / np.exp(fitted + params["experience"] * data.experience) - 1
    instruments = data[["experience", "distance", "mother", "father"]].assign(constant=1)
    return instruments.mul(error, axis=0)


start = {"level": 0, "schooling": 0, "experience": 0}
exponential = nr.fit_mpd(moments, survey, start=start, clusters="town")
print(exponential.to_frame().round(3))
