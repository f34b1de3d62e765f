"""What eivppl is timed against."""

import os
import subprocess
import sys
from time import perf_counter

import numpy as np
from scipy.optimize import least_squares

from eivppl.inference.diagnostics import diagnose


def timed(work, repeats=3, enough=2.0):
    """Return the median time of `work(repeat)`, and its last result. Long work runs once."""
    times = []
    while len(times) < repeats and sum(times) < enough:
        began = perf_counter()
        result = work(len(times))
        times.append(perf_counter() - began)
    return float(np.median(times)), result


class Nutpie:
    """nutpie on a problem's posterior: compiled beforehand, four chains on all cores.

    Its 400 warm-up draws are timed. It is started at our mode, and keeps no true inputs.
    """

    def __init__(self, problem):
        from eivppl.reference import compiling

        self.names = list(problem.model.curve.parameters)
        self.compiled = compiling.storing_only(compiling.nutpie_model(problem), self.names)
        self.seconds, run = timed(lambda seed: self.sample(1000, seed))
        table = diagnose({name: run.draws[name][..., 0] for name in self.names})
        self.ess = min(row["ess"] for row in table.values())

    def sample(self, draws, seed):
        from eivppl.reference.sampling import sample

        settings = {"draws": draws, "tune": 400, "chains": 4, "seed": seed + 1}
        return sample(self.compiled, self.names, lambda made: None, **settings)

    def seconds_to(self, ess):
        draws = int(np.ceil(1000 * ess / self.ess))
        if draws > 1000:
            return self.seconds * (400 + draws) / 1400
        return timed(lambda seed: self.sample(draws, seed))[0]


def papers_loop(design, data, iterations, rng):
    """Snoussi's modified SEM as one would first write it."""
    x, y, curve = data["x"], data["y"], design.curve
    theta, true = np.array(list(design.truth.values()), dtype=float), x.copy()
    for _ in range(iterations):
        proposed = rng.normal(x, design.sx)
        gain = (y - curve(true, *theta)) ** 2 - (y - curve(proposed, *theta)) ** 2
        true = np.where(np.log(rng.random(len(x))) < gain / (2 * design.sy**2), proposed, true)
        theta = least_squares(lambda t, true=true: (y - curve(true, *t)) / design.sy, theta).x
    return theta


def odrpack_fit(design, data, start):
    import odrpack

    return odrpack.odr_fit(
        lambda x, theta: design.curve(x, *theta),
        data["x"],
        data["y"],
        np.array(list(start.values())),
        weight_x=design.sx**-2,
        weight_y=design.sy**-2,
    )


PYMC_SCRIPT = """
import sys
import numpy as np
import pymc as pm

x, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
with pm.Model():
    a, b = pm.Normal("a", 0, 20), pm.Normal("b", 0, 20)
    true = pm.Normal("true", pm.Normal("mean", 0.5, 1), pm.HalfNormal("sd", 1), shape=len(x))
    pm.Normal("x", true, 0.05, observed=x)
    pm.Normal("y", a * pm.math.exp(-b * true), 0.1, observed=y)
    trace = pm.sample(chains=4, random_seed=1, progressbar=False)
print(trace.posterior["b"].mean())
"""

ODRPACK_SCRIPT = """
import sys
import numpy as np
import odrpack

x, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
curve = lambda x, theta: theta[0] * np.exp(-theta[1] * x)
print(odrpack.odr_fit(curve, x, y, [1.6, 2.4], weight_x=0.05**-2, weight_y=0.1**-2).beta)
"""


def process(*arguments):
    """Run Python with these arguments. Return the seconds, and the peak resident memory in MiB."""
    began, quiet = perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments[:5]} failed")
    return perf_counter() - began, usage.ru_maxrss / 1024
