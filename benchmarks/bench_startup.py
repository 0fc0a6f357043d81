"""What a user waits for before any work is done, and whole commands on the example data."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Line, speedup, timed

ROOT = Path(__file__).resolve().parents[1]
TOWN = "data/town/links.csv data/town/counts.csv --prior data/town/prior.csv"
COMMANDS = {
    "od, on the example town": f"od {TOWN}".split(),
    "od, on the example backbone": ["od", "data/backbone/links.csv", "data/backbone/loads.csv"],
    "route, on the example town": ["route", "data/town/links.csv"],
    "compare, on the example town": f"compare od {TOWN}".split(),
}


def seconds(*arguments, repeats=7):
    def start():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=ROOT)

    return timed(start, repeats)[0]


def run():
    ours, numpy = seconds("-c", "import netrecover"), seconds("-c", "import numpy")
    yield speedup("import netrecover, against import numpy", ours, numpy, 1)
    ours, pandas = seconds("-m", "netrecover", "--help"), seconds("-c", "import pandas")
    yield speedup("netrecover --help, against import pandas", ours, pandas, 1)
    for name, words in COMMANDS.items():
        yield Line(f"Seconds for netrecover {name}", seconds("-m", "netrecover", *words, repeats=3))
