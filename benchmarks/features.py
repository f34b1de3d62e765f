"""Time the default fit, with intervals, beside nutpie for each kind of measurement.

uv run python benchmarks/features.py
"""

import argparse
import sys
from pathlib import Path

from peers import Nutpie, timed

import eivppl as ev

sys.path.insert(0, str(Path(__file__).parents[1] / "studies"))
from feature_cases import FEATURES, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", nargs="*", choices=list(FEATURES))
    parser.add_argument("--rows", type=int, default=300)
    arguments = parser.parse_args()
    print("| Feature | eivppl | nutpie to an ESS of 400 | Ratio |\n|---|--:|--:|--:|")
    for feature in arguments.features or FEATURES:
        case = simulate([feature], arguments.rows, 0)
        ours = timed(lambda _, case=case: ev.Quadrature().fit(case.problem()).interval())[0]
        peer = Nutpie(case.problem()).seconds_to(400)
        print(f"| {feature} | {ours:.3g} s | {peer:.3g} s | {peer / ours:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
