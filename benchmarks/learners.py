"""How much stochastic EM improves a regressor: `uv run python benchmarks/learners.py`."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from sklearn.tree import DecisionTreeRegressor

import eivppl as ev

REPEATS, ROWS, SX, SY = 5, 500, 0.4, 0.3
GRID = np.linspace(0.5, 3.5, 100)
REGRESSORS = {
    "splines and ridge": make_pipeline(SplineTransformer(8), Ridge(0.01)),
    "a fully grown tree": DecisionTreeRegressor(),
}


def wave(x):
    return 2 * np.sin(1.5 * x)


def errors(regressor, repeat):
    rng = np.random.default_rng(repeat)
    true = rng.normal(2, 1, ROWS)
    data = {"x": true + rng.normal(0, SX, ROWS), "y": wave(true) + rng.normal(0, SY, ROWS)}
    fits = [regressor.fit(data["x"][:, None], data["y"])]
    fits += [ev.fit_learner(regressor, data, sx=SX, sy=SY, folds=k, seed=repeat) for k in (1, 2)]
    return [np.sqrt(np.mean((fit.predict(GRID[:, None]) - wave(GRID)) ** 2)) for fit in fits]


if __name__ == "__main__":
    print(f"Median RMS error of the curve over {REPEATS} data sets\n")
    print("| Regressor | Alone | `folds=1` | `folds=2` |\n|---|---|---|---|")
    for name, regressor in REGRESSORS.items():
        medians = np.median([errors(regressor, repeat) for repeat in range(REPEATS)], axis=0)
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in medians)} |")
