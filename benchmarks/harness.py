"""Side-by-side timing. A benchmark module has a `run()` that yields `Line`s."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FULL = "--full" in sys.argv
"""Whether to run the slow cases too."""


@dataclass(frozen=True)
class Line:
    """One measured figure beside its target: a ratio to reach, or a ceiling if `at_most`."""

    name: str
    figure: float
    target: float | None = None
    at_most: bool = False
    detail: str = ""

    def __str__(self):
        if self.target is None:
            goal = ""
        else:
            met = self.figure <= self.target if self.at_most else self.figure >= self.target
            goal = f"{'<=' if self.at_most else '>='} {self.target:<6g} {'ok' if met else 'MISS'}"
        return f"{self.name:<66} {self.figure:>9.4g}  {goal:<15} {self.detail}"


def timed(job, repeats=3, budget=5.0):
    """The least wall time of a few runs, and the last answer. Slow jobs run once."""
    best, spent = float("inf"), 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        answer = job()
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
        if spent > budget:
            break
    return best, answer


def speedup(name, ours, theirs, target=2.0, detail=""):
    """The line for our seconds against a peer's."""
    return Line(name, theirs / ours, target, detail=f"{ours:.3g} s against {theirs:.3g} s {detail}")


def peak_gigabytes(job):
    """The peak resident memory of a module-level `job`, run in a new process."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_and_measure, job).result()


def _run_and_measure(job):
    job()
    # Unlike getrusage, this mark is not inherited from the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
