"""Time a study on one worker and on two, and follow its memory over 100,000 cheap fits.

Run on an idle machine: `uv run python benchmarks/study.py [workers] [memory]`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import eivppl as ev

SPEC = """
seed = 1
repeats = 1
methods = ["{method}"]
[designs.decay]
curve = "y ~ a*exp(-b*x)"
truth = {{ a = 2, b = 3 }}
n = {rows}
population.x = {{ law = "uniform", low = 0, high = 1 }}
sx = 0.05
sy = 0.1
"""


def write_spec(folder: Path, method: str, rows: int) -> Path:
    path = folder / f"{method}.toml"
    path.write_text(SPEC.format(method=method, rows=rows))
    return path


def workers(folder: Path, repeats: int) -> None:
    """Time the whole command, start-up and report included."""
    spec, seconds = write_spec(folder, "auto", 500), {}
    for count in (1, 2):
        options = ["-o", folder / str(count), "--repeats", repeats, "--workers", count]
        command = [sys.executable, "-m", "eivppl", "study", spec, *options]
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        seconds[count] = time.perf_counter() - began
        print(f"{repeats:,} default fits on {count} worker(s): {seconds[count]:.1f} s")
    one, two = (ev.load_results(folder / name)["estimate"] for name in "12")
    print(f"Speed-up {seconds[1] / seconds[2]:.2f} (target 1.7); identical: {one.equals(two)}")


def memory(folder: Path, fits: int) -> None:
    process, began = psutil.Process(), time.perf_counter()

    def report(done: int, total: int) -> None:
        if done and done % max(total // 10, 1) == 0:
            own = process.memory_info().rss / 1e6
            others = sum(child.memory_info().rss for child in process.children()) / 1e6
            print(f"{done:>9,} fits: {own:.0f} MB, and {others:.0f} MB in the workers", flush=True)

    spec = write_spec(folder, "naive", 10)
    ev.run_study(spec, folder / "memory", repeats=fits, workers=2, progress=report)
    size = process.memory_info().rss / 1e6
    print(f"With the results gathered and the report drawn: {size:.0f} MB")
    print(f"{time.perf_counter() - began:.0f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["workers", "memory"])
    parser.add_argument("--repeats", type=int, default=600, help="for the timing")
    parser.add_argument("--fits", type=int, default=100_000, help="for the memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "workers" in (arguments.parts or ["workers"]):
            workers(Path(scratch), arguments.repeats)
        if "memory" in (arguments.parts or ["memory"]):
            memory(Path(scratch), arguments.fits)
