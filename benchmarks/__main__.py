"""Run all benchmarks, or the named ones: `python -m benchmarks [--full] [solver mpd ...]`.

Each runs in a process of its own, so that one's failure, memory or imports never reach the next.
"""

import importlib
import subprocess
import sys
import time
from pathlib import Path

NAMES = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))


def run(name):
    print(f"\n{name}", flush=True)
    start = time.perf_counter()
    try:
        for line in importlib.import_module(f"benchmarks.bench_{name}").run():
            print(f"  {line}", flush=True)
    except (ModuleNotFoundError, FileNotFoundError) as error:
        print(f"  NOT RUN to its end, since a peer or data set is missing: {error}")
    print(f"  ({time.perf_counter() - start:.0f} s)", flush=True)


def main(arguments):
    flags = [word for word in arguments if word.startswith("-")]
    names = [word for word in arguments if word not in flags] or NAMES
    if unknown := set(names) - set(NAMES):
        return f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(NAMES)}."
    if len(names) == 1:
        return run(names[0])
    command = [sys.executable, "-m", "benchmarks"]
    failed = [name for name in names if subprocess.call([*command, name, *flags])]
    return f"\nThese benchmarks failed: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
