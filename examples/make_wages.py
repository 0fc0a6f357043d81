"""Write data/wages.csv: a made-up survey in which a year of schooling raises wages by 8%."""

from pathlib import Path

import numpy as np
import pandas as pd


def make_wages(rows=600, seed=0):
    """Ability raises both schooling and wages, and is not recorded."""
    rng = np.random.default_rng(seed)
    town = rng.integers(60, size=rows)
    region = np.array(["north", "south", "west"])[town % 3]
    ability, luck, taste = rng.standard_normal((3, rows))
    distance = rng.exponential(20, rows).round(1)
    mother, father = rng.integers(6, 17, (2, rows))
    experience = rng.integers(0, 30, rows)
    schooling = (7 - 0.03 * distance + 0.3 * mother + 0.25 * father + 1.5 * ability + taste).round()
    log_wage = 1.5 + 0.08 * schooling + 0.04 * experience - 0.0008 * experience**2
    log_wage += 0.2 * ability + 0.2 * luck - 0.1 * (region == "south")
    log_wage += 0.08 * rng.standard_normal(60)[town]
    return pd.DataFrame(
        {
            "wage": np.exp(log_wage).round(2),
            "schooling": schooling.astype(int),
            "experience": experience,
            "region": region,
            "town": town,
            "distance": distance,
            "mother": pd.Series(mother, dtype="Int64").mask(rng.random(rows) < 0.02),
            "father": father,
        }
    )


if __name__ == "__main__":
    make_wages().to_csv(Path(__file__).resolve().parents[1] / "data" / "wages.csv", index=False)
