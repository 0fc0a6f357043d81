"""Run all benchmarks, or the named ones: `python -m benchmarks [solver mpd ...]`."""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    found = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    for name in sys.argv[1:] or found:
        print(f"\n{name}", flush=True)
        try:
            for line in importlib.import_module(f"benchmarks.bench_{name}").run():
                print(f"  {line}", flush=True)
        except (ImportError, FileNotFoundError) as error:
            print(f"  NOT RUN, since a peer or data set is missing: {error}")
