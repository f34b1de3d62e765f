"""Choosing between curves, on log p(y | x) with the true inputs integrated out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log, nan, sqrt
from os import PathLike
from typing import Any

import numpy as np
from scipy.optimize import minimize

from eivppl.arguments import settled_seed
from eivppl.comparison.checks import quiet_arviz
from eivppl.comparison.methods import Watcher, attempt, unwatched
from eivppl.errors import FitError, InputError
from eivppl.methods.auto import Auto
from eivppl.methods.quadrature import Quadrature
from eivppl.model.options import Mixture
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit
from eivppl.results.pointwise import pointwise_log_likelihood

DRAWS = 2_000
# Beyond this leave-one-out is slow, and AIC, which it approaches, stands in for it.
MOST_LOO_ROWS = 3_000
MOST_CURVES = 30
_BY_PARAMETER = ("priors", "bounds", "fixed", "start")


@dataclass(frozen=True, eq=False)
class Score:
    """How well one curve predicts y from the measured x.

    Attributes
    ----------
    fit : Fit
        At the mode.
    size : int
        The curve's parameters and estimated noise levels. The population is alike in all curves.
    log_likelihood : float
        Σ log p(y | x) at the mode.
    elpd : float
        The expected log predictive density: by `az.loo`, or else −AIC / 2.
    difference, difference_error : float
        elpd less the best curve's, and the standard error of that, from the rows' differences.
    weight : float
        The stacking weight, or else Akaike's.
    loo : ELPDData or None
        What `az.loo` returned.
    """

    fit: Fit
    size: int
    log_likelihood: float
    aic: float
    bic: float
    elpd: float
    difference: float = nan
    difference_error: float = nan
    weight: float = nan
    loo: Any = None

    @property
    def unreliable_rows(self) -> int:
        """How many rows have a Pareto k too high for leave-one-out to be trusted."""
        return 0 if self.loo is None else int((self.loo.pareto_k > self.loo.good_k).sum())


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Curves in order of merit.

    Attributes
    ----------
    scores : dict of Score
        By label, the best first.
    failures : dict
        For each curve that could not be fitted, the reason.
    criterion : {"LOO", "AIC"}
    table : DataFrame or None
        What `az.compare` returned, for `az.plot_compare`.
    """

    scores: dict[str, Score]
    failures: dict[str, str]
    criterion: str
    table: Any
    notes: tuple[str, ...]
    seed: int

    @property
    def best(self) -> str:
        """The label of the curve that predicts best."""
        return next(iter(self.scores))

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as plain data."""
        shown = ("size", "log_likelihood", "aic", "bic", "elpd", "difference", "difference_error")
        scores = {
            label: {name: getattr(score, name) for name in (*shown, "weight", "unreliable_rows")}
            for label, score in self.scores.items()
        }
        rest = {name: getattr(self, name) for name in ("best", "criterion", "failures", "notes")}
        return rest | {"scores": scores}

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write a self-contained report."""
        from eivppl.report.selection import selection_page

        selection_page(self).write(path)

    def __repr__(self) -> str:
        from eivppl.report.selection import selection_text

        return selection_text(self)


def compare_curves(
    curves: Sequence[Any] | Mapping[str, Any],
    data: Any,
    *,
    draws: int | None = None,
    seed: int | None = None,
    watch: Watcher = unwatched,
    **options: Any,
) -> Selection:
    """Rank curves by how well they predict y from the measured x.

    Parameters
    ----------
    curves : sequence or dict
        Two or more, with the same inputs and outputs. The keys of a dict are their labels.
    data, **options
        As for `Problem`. `priors`, `bounds`, `fixed` and `start` reach the curves that have the
        parameters they name. A learned mixture gets one size for all: the best curve's.
    draws : int, optional
        Posterior draws for leave-one-out; with 0, AIC ranks. By default 2,000, up to 3,000 rows.
    seed, watch
        As for `compare`.

    Raises
    ------
    FitError
        If no curve can be fitted.
    """
    seed, problems = settled_seed(seed), _problems(curves, data, options)
    notes = []
    if draws is None and next(iter(problems.values())).rows > MOST_LOO_ROWS:
        draws = 0
        notes.append(f"Beyond {MOST_LOO_ROWS:,} rows AIC ranks the curves; leave-one-out nears it.")
    sampler = Quadrature(draws=DRAWS if draws is None else draws)
    failures: dict[str, str] = {}
    fits = _fit_all(problems, seed, watch, failures)
    sizes = {label: len(fit.population.weights) for label, fit in fits.items() if fit.population}
    if len(set(sizes.values())) > 1:
        best = min(fits, key=lambda label: _score(fits[label])[0].aic)
        stated = options.get("population")
        shared = replace(stated if isinstance(stated, Mixture) else Mixture(), parts=sizes[best])
        problems = {
            label: fit.problem.with_options(population=shared)
            if sizes[label] != sizes[best]
            else fit.problem
            for label, fit in fits.items()
        }
        fits = _fit_all(problems, seed, watch, failures)
    scored = {label: _score(fit) for label, fit in fits.items()}
    loos = _leave_one_out(fits, sampler, seed, watch, notes) if sampler.draws else {}
    if len(loos) < 2:
        scores, table = _rank_by_aic(scored), None
    else:
        scores, table = _rank_by_loo({label: pair[0] for label, pair in scored.items()}, loos)
    criterion = "AIC" if table is None else "LOO"
    return Selection(scores, failures, criterion, table, tuple(notes), seed)


def _problems(curves: Any, data: Any, options: dict[str, Any]) -> dict[str, Problem]:
    if isinstance(curves, str) or not isinstance(curves, Sequence | Mapping) or len(curves) < 2:
        raise InputError("give a list or a dictionary of two or more curves")
    if len(curves) > MOST_CURVES:
        raise InputError(f"at most {MOST_CURVES} curves can be compared, not {len(curves)}")
    named = {key: options[key] for key in _BY_PARAMETER if isinstance(options.get(key), Mapping)}
    common = {key: value for key, value in options.items() if key not in named}
    plain: dict[str, Problem] = {}
    for key, curve in curves.items() if isinstance(curves, Mapping) else enumerate(curves):
        problem = Problem(curve, data, **common)
        data = problem.sources.table
        label = str(key) if isinstance(curves, Mapping) else problem.curve.label
        plain[f"{label} ({len(plain) + 1})" if label in plain else label] = problem
    variables = {(frozenset(p.curve.inputs), frozenset(p.curve.outputs)) for p in plain.values()}
    if len(variables) > 1:
        raise InputError(
            "compared curves must have the same inputs and outputs, so that they share their rows; "
            "to try a curve without the input v, add 0*v to it"
        )
    everyones = {name for problem in plain.values() for name in problem.curve.parameters}
    problems = {}
    for label, problem in plain.items():
        others = everyones - set(problem.curve.parameters)
        own = {
            key: {name: value for name, value in values.items() if name not in others}
            for key, values in named.items()
        }
        problems[label] = problem.with_options(**own) if own else problem
    return problems


def _fit_all(
    problems: dict[str, Problem], seed: int, watch: Watcher, failures: dict[str, str]
) -> dict[str, Fit]:
    fits = {}
    for label, problem in problems.items():
        Auto().check(problem)
        outcome = attempt(Auto(), problem, seed, watch(label))
        if outcome.reason or outcome.fit is None:
            failures[label] = outcome.reason
        else:
            fits[label] = outcome.fit
    if not fits:
        reasons = "; ".join(f"{label}: {reason}" for label, reason in failures.items())
        raise FitError(f"no curve could be fitted. {reasons}")
    return fits


def _score(fit: Fit) -> tuple[Score, Array]:
    by_row = pointwise_log_likelihood(fit)
    total, size = float(by_row.sum()), len(fit.estimates)
    aic, bic = 2 * (size - total), size * log(len(by_row)) - 2 * total
    return Score(fit, size, total, aic, bic, -aic / 2), by_row


def _leave_one_out(
    fits: dict[str, Fit], sampler: Quadrature, seed: int, watch: Watcher, notes: list[str]
) -> dict[str, Any]:
    """Return `az.loo` for every curve, or for none if one has no trustworthy draws."""
    import arviz as az

    loos = {}
    for label, fit in fits.items():
        outcome = attempt(sampler, fit.problem, seed, watch(f"draws for {label}"))
        if outcome.reason or outcome.fit is None:
            notes.append(f"AIC ranks the curves, as {label} gave no draws: {outcome.reason}.")
            return {}
        by_row = pointwise_log_likelihood(outcome.fit)
        ess = min(row["ess"] for row in outcome.fit.diagnostics.values())
        with quiet_arviz():
            tree = az.from_dict({"log_likelihood": {"y": by_row}})
            loos[label] = az.loo(tree, pointwise=True, reff=min(ess / sampler.draws, 1.0))
    return loos


def _rank_by_loo(scores: dict[str, Score], loos: dict[str, Any]) -> tuple[dict[str, Score], Any]:
    import arviz as az

    # ArviZ stacks exp(elpd_i), which underflows in a row that every curve misses. Taking each
    # row's best away changes neither the differences nor the weights that are due.
    best = np.max([loo.elpd_i for loo in loos.values()], axis=0)
    relative = {label: replace(loo, elpd_i=loo.elpd_i - best) for label, loo in loos.items()}
    with quiet_arviz():
        table = az.compare(relative, round_to="none")
    table["weight"] = _stacking_weights(np.exp([relative[label].elpd_i for label in table.index]))
    ranked = {
        label: replace(
            scores[label],
            elpd=float(row["elpd"]),
            difference=float(row["elpd_diff"]),
            difference_error=float(row["dse"]),
            weight=float(row["weight"]),
            loo=loos[label],
        )
        for label, row in table.iterrows()
    }
    return ranked, table


def _stacking_weights(densities: Array) -> Array:
    """Return the mixture of the curves that predicts best, given densities (curves, rows).

    ArviZ's search can stop far short when only one curve predicts some row. Here Σ weights joins
    the loss, which makes them add up to 1 at its minimum with no constraint but their sign.
    """

    def loss(weights: Array) -> tuple[float, Array]:
        mixed = weights @ densities
        return weights.sum() - np.log(mixed).mean(), 1 - (densities / mixed).mean(axis=1)

    count, rows = densities.shape
    start, bounds = np.full(count, 1 / count), [(1e-6 / rows, 1)] * count
    weights = minimize(loss, start, jac=True, bounds=bounds, tol=1e-14).x
    return np.asarray(weights / weights.sum())


def _rank_by_aic(scored: dict[str, tuple[Score, Array]]) -> dict[str, Score]:
    ordered = sorted(scored.items(), key=lambda item: item[1][0].aic)
    best, best_rows = ordered[0][1]
    total = sum(np.exp(score.elpd - best.elpd) for score, _ in scored.values())
    return {
        label: replace(
            score,
            difference=score.elpd - best.elpd,
            difference_error=float(np.std(by_row - best_rows)) * sqrt(len(by_row)),
            weight=float(np.exp(score.elpd - best.elpd) / total),
        )
        for label, (score, by_row) in ordered
    }
