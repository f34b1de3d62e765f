"""Simulation-based calibration (Talts et al. 2018).

Draw parameters from the prior and data from them. If a method gives the right posterior, the rank
of the truth among its draws is uniform.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from eivppl.errors import FitError, InputError
from eivppl.inference.choice.resolve import resolve
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit
from eivppl.study.crossing import FittingSpec
from eivppl.study.summary import summarise
from eivppl.study.trial import Trial

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Ranks are taken among draws this far thinned, so that autocorrelation does not bend them.
RANKED_DRAWS = 199
# The chance that a method with the right posterior is called miscalibrated on a design.
FALSE_ALARM = 0.01


class CalibrationTrial(Trial):
    """A repeat whose truth is drawn from the prior.

    One pilot data set, simulated at the design's `truth`, fixes the priors that are not stated,
    the size of the mixture and the scatter. No repeat's data choose any of them.
    """

    def set_up(self) -> None:
        design = self.job.design
        for key in ("replicates", "group", "covariance", "limit", "missing", "predict", "derived"):
            if getattr(design, key):
                raise InputError(f"{key} cannot be used in a calibration study.")
        if design.fit.curve or self.job.estimator.fit.without():
            raise InputError(
                "calibration fits the model that it simulates from: fit.curve, and a method's "
                "own fit, cannot be used."
            )
        self._pilot = self.simulator.sample(self.simulator.stream("pilot")).table
        self._problem = Problem(data=self._pilot, **self.options)
        try:
            self._resolved = resolve(self._problem)
        except FitError as error:
            raise InputError(f"the pilot data set cannot be fitted: {error}") from None
        if not self._resolved.posterior.proper or self._problem.population is None:
            raise InputError("calibration draws from the priors, so none of them may be flat.")
        super().set_up()

    def problem(self, repeat: int) -> Problem:
        rng = self.simulator.stream("data", repeat)
        drawn = self._resolved.simulate(self._resolved.draw_prior(rng), rng)
        table = self._pilot | {name: self._in_table(values) for name, values in drawn.items()}
        table = self.simulator.degrade(table, rng)
        return Problem(data=table, **self.options | self._resolved.options)

    def truth(self, repeat: int) -> dict[str, float]:
        coordinates = self._resolved.draw_prior(self.simulator.stream("data", repeat))
        return self._resolved.model.layout.natural(coordinates)

    def extras(self, fit: Fit, repeat: int) -> dict[str, Any]:
        """Return each rank, spread evenly over its share of (0, 1) so that it is continuous."""
        if not (fit.is_posterior and fit.chains):
            raise InputError(
                "this method gave no posterior draws to rank. Use nuts, or quadrature with draws."
            )
        rng, ranks = self.simulator.stream("rank", repeat), {}
        for name, true in self.truth(repeat).items():
            draws = np.ravel(fit.chains[name])
            kept = draws[np.linspace(0, len(draws) - 1, min(len(draws), RANKED_DRAWS)).astype(int)]
            ranks[self.label(name)] = (np.sum(kept < true) + rng.random()) / (len(kept) + 1)
        return {"rank": ranks}

    def _in_table(self, values: Any) -> Any:
        column = np.full(self._problem.sources.rows, np.nan)
        column[self._problem.row_numbers] = values
        return column


class CalibrationSpec(FittingSpec):
    """A study of whether methods give the posterior that they claim to."""

    always = (*FittingSpec.always, "rank")
    trial_type = CalibrationTrial

    def summarise(self, results: "xr.Dataset") -> "pd.DataFrame":
        """Return the usual measures, and `uniformity_p` for each parameter's ranks."""
        import pandas as pd

        summary = summarise(results, None)
        tests = summary[summary["measure"] == "coverage"]
        p_values = [
            uniformity_p(results["rank"].loc[row.scenario, row.method, :, row.parameter].values)
            for row in tests.itertuples()
        ]
        tests = tests.assign(measure="uniformity_p", value=p_values, mcse=np.nan)
        return pd.concat([summary, tests]).sort_index(kind="stable").reset_index(drop=True)


def uniformity_p(ranks: Any) -> float:
    """Return the p-value of ArviZ's test that ranks on (0, 1) are uniform."""
    from arviz_stats.base import array_stats

    known = ranks[np.isfinite(ranks)]
    return float(array_stats.uniformity_test(known)[0]) if len(known) > 1 else np.nan


def calibrated(summary: "pd.DataFrame") -> "pd.Series":
    """Return, by scenario and method, whether no parameter's ranks are clearly not uniform."""
    p_values = summary[summary["measure"] == "uniformity_p"].groupby(
        ["scenario", "method"], sort=False
    )["value"]
    return p_values.min() * p_values.size() >= FALSE_ALARM
