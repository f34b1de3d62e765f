"""Time the choice among 50 values of λ beside scikit-learn's GridSearchCV over KernelRidge.

Run on an idle machine: `uv run python benchmarks/sic.py`. Both sides get one thread.
"""

import time
from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import eivppl as ev

RIDGES = np.geomspace(1e-4, 10, 50)


def sample(rows, inputs):
    rng = np.random.default_rng(0)
    true = rng.uniform(-np.pi, np.pi, (rows, inputs))
    y = np.sinc(np.linalg.norm(true, axis=1) / np.pi) + 0.05 * rng.standard_normal(rows)
    return true + 0.1 * rng.standard_normal(true.shape), y


def seconds(work, runs):
    """Return the median processor time."""
    times = []
    for _ in range(runs):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return float(np.median(times))


def ours(x, y):
    choose = partial(ev.kernel_ridge, x, y, RIDGES, 1.0)
    return seconds(choose, 5), seconds(
        partial(choose, criterion="corrected-sic", sy=0.05, sx=0.1), 5
    )


if __name__ == "__main__":
    print("| Rows | Inputs | Leave-one-out | Corrected SIC | GridSearchCV | Ratios (target 10) |")
    print("|---|---|---|---|---|---|")
    with threadpool_limits(1):
        # With three inputs the kernel matrix has full rank, which is our slowest case.
        for inputs in (1, 3):
            x, y = sample(1000, inputs)
            search = GridSearchCV(KernelRidge(kernel="rbf", gamma=0.5), {"alpha": RIDGES}, cv=5)
            peer, (default, corrected) = seconds(partial(search.fit, x, y), 1), ours(x, y)
            print(
                f"| 1,000 | {inputs} | {default:.2g} s | {corrected:.2g} s | {peer:.2g} s "
                f"| {peer / default:,.0f}×, {peer / corrected:,.0f}× |"
            )
        default, corrected = ours(*sample(100_000, 1))
        print(f"| 100,000 | 1 | {default:.2g} s | {corrected:.2g} s | not run | |")
