"""The section on predictive checks and prior sensitivity."""

from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from eivppl.comparison import checks
from eivppl.comparison.methods import attempt
from eivppl.errors import InputError
from eivppl.methods.quadrature import Quadrature
from eivppl.report.data_plots import MOST_PANELS
from eivppl.report.figures import HALF, INK, PALETTE, SMALL, arviz_figure, embed
from eivppl.report.page import (
    Block,
    Cell,
    Gallery,
    Heading,
    Image,
    Paragraph,
    Section,
    Table,
    number,
    number_beside,
)
from eivppl.results.datatree import safe_names
from eivppl.results.fit import Fit
from eivppl.wording import join_words, sentence

SHOWN_DATA_SETS = 25


def check_section(fit: Fit | None) -> tuple[Section, list[str]]:
    """Return the section, and a sentence for each check that deserves the reader's attention."""
    blocks: list[Block] = []
    found: list[str] = []
    parts = {
        "Does the fitted model give data like these?": _posterior_check,
        "Do the priors allow data like these?": _prior_check,
        "Do the priors matter?": _sensitivity,
    }
    for title, part in parts.items() if fit and fit.resolved and fit.converged else ():
        assert fit is not None
        try:
            blocks += [Heading(title), *part(fit, found)]
        except InputError as error:
            blocks += [Heading(title), Paragraph(sentence(f"Not checked: {error}"), "quiet")]
    return Section("Checks", blocks), found


def _posterior_check(fit: Fit, found: list[str]) -> list[Block]:
    check = checks.posterior_predictive(fit)
    if odd := [name for name, statistic in check.statistics.items() if statistic.surprising]:
        found.append(
            f"Data simulated from the fit differ from the real ones in the {join_words(odd)}, so "
            "the curve or the noise may be wrongly described."
        )
    source = "posterior" if fit.is_posterior else "estimates"
    caption = f"The data (black) among {SHOWN_DATA_SETS} data sets simulated from the {source}."
    if fit.problem.rows > checks.MOST_ROWS:
        caption += f" The check uses {checks.MOST_ROWS:,} rows chosen at random."
    if fit.problem.limits:
        caption += f" Not checked, because of limits: {join_words(list(fit.problem.limits))}."
    rows: list[list[str | Cell]] = [
        [
            name,
            number_beside(s.observed, scale),
            f"{number_beside(s.lower, scale)} to {number_beside(s.upper, scale)}",
            Cell(f"{s.above:.1%}", "warn" if s.surprising else ""),
        ]
        for name, s in check.statistics.items()
        for scale in [(s.upper - s.lower) / 2]
    ]
    table = Table(
        ("Summary", "Data", "95% of simulations", "Simulations above the data"),
        rows,
        "A share under 1% or over 99% is marked. Residuals here are from the curve at the measured "
        "inputs, and their bend is their correlation with a U shape along an input.",
    )
    return [Gallery(_distributions(check, "posterior_predictive"), caption), table]


def _prior_check(fit: Fit, found: list[str]) -> list[Block]:
    check = checks.prior_predictive(fit)
    odd = [name for name, statistic in check.statistics.items() if statistic.surprising]
    caption = (
        f"The data (black) among {SHOWN_DATA_SETS} data sets simulated from the priors alone. The "
        "default priors are very wide on purpose, so most lie far from the data or off the axis."
    )
    # Wide priors make nearly all data sets more spread out than the real one, which is no fault.
    odd = [n for n in odd if not (n.startswith("sd of") and check.statistics[n].above > 0.5)]
    if odd:
        verdict = Paragraph(f"The priors rarely give the data's {join_words(odd)}.", "warn")
    else:
        verdict = Paragraph("Yes: the priors reach the data's means, and at least their spread.")
    return [verdict, Gallery(_distributions(check, "prior_predictive"), caption)]


def _distributions(check: checks.PredictiveCheck, group: str) -> list[Image]:
    images = []
    for name, key in list(safe_names(check.variables).items())[: MOST_PANELS // 2]:
        observed = check.datatree["observed_data"][key].dropna("row")
        simulated = check.datatree[group][key].sel(row=observed["row"])
        margin = float(np.ptp(observed.values) or 1) * (3 if group == "prior_predictive" else 0.15)
        low, high = float(observed.min()) - margin, float(observed.max()) + margin
        # Wide priors give values that overflow ArviZ's grid; they are off the axis either way.
        simulated = simulated.isel(draw=slice(SHOWN_DATA_SETS)).fillna(high).clip(low, high)
        groups = {"observed_data": observed, group: simulated}
        tree = xr.DataTree.from_dict({g: part.to_dataset(name="v") for g, part in groups.items()})
        visuals: dict[str, Any] = {
            "predictive_dist": {"color": PALETTE[0], "width": 0.8},
            "observed_dist": {"color": INK},
            "title": False,
            "remove_axis": False,
        }
        with checks.quiet_arviz():
            drawn = az.plot_ppc_dist(
                tree,
                group=group,
                kind="ecdf",
                num_samples=SHOWN_DATA_SETS,
                backend="matplotlib",
                visuals=visuals,
            )
        (axes,) = drawn.viz["figure"].item().axes
        inset = (high - low) / 100
        axes.set(xlim=(low + inset, high - inset), xlabel=name, ylabel="share of rows below")
        size = (HALF[0], SMALL[1]) if len(check.variables) <= 2 else SMALL
        images.append(
            embed(arviz_figure(drawn, size), f"Real and simulated distributions of {name}")
        )
    return images


def _sensitivity(fit: Fit, found: list[str]) -> list[Block]:
    table = checks.prior_sensitivity(_with_draws(fit))
    if moved := [name for name, row in table.items() if row["diagnosis"]]:
        found.append(f"The priors have a say in {join_words(moved)}; see the checks below.")
    rows: list[list[str | Cell]] = [
        [
            name,
            number(row["prior"], 2) if row["prior"] >= 0.001 else "< 0.001",
            number(row["likelihood"], 2),
            Cell(row["diagnosis"], "warn") if row["diagnosis"] else Cell("the data decide", "good"),
        ]
        for name, row in table.items()
    ]
    caption = (
        "How far each posterior moves when the priors, or the likelihood, are raised to a power "
        f"near 1. From {checks.SENSITIVE} up, the priors matter."
    )
    return [Table(("Quantity", "Prior", "Likelihood", "Reading"), rows, caption, prose=(0, 3))]


def _with_draws(fit: Fit) -> Fit:
    """Return the fit if it has posterior draws, or else one that has, if that is quick."""
    if fit.problem.rows > checks.MOST_ROWS:
        raise InputError(
            f"it is slow beyond {checks.MOST_ROWS:,} rows; prior_sensitivity() runs it from Python"
        )
    if fit.is_posterior or not fit.model.meaningful or len(fit.problem.noisy_inputs) > 1:
        return fit
    outcome = attempt(Quadrature(draws=checks.SENSITIVITY_DRAWS), fit.problem, fit.seed or 0)
    if outcome.reason or outcome.fit is None:
        raise InputError(outcome.reason)
    return outcome.fit
