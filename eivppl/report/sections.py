"""The sections that the reports of a fit and of a comparison share."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from eivppl.model.problem import Problem
from eivppl.report import data_plots
from eivppl.report.page import Block, Bullets, Code, Gallery, Paragraph, Section, Table, versions
from eivppl.results.fit import Fit
from eivppl.wording import counted, join_words

LONGEST_VALUE = 120


def subtitle(problem: Problem) -> str:
    """Say how many rows there are, and which names are data and which parameters."""
    curve = problem.curve
    inputs = [f"{n} ({'noisy' if n in problem.noisy_inputs else 'exact'})" for n in curve.inputs]
    free = problem.model.curve.parameters
    held = [f"{name} (fixed at {value:g})" for name, value in problem.fixed.items()]
    parameters = (
        join_words([*free, *held]) if problem.model.meaningful else counted(len(free), "weight")
    )
    return (
        f"{counted(problem.rows, 'group' if problem.units.grouped else 'row')} · "
        f"{join_words(curve.outputs)} against {join_words(inputs)} · parameters: {parameters}"
    )


def curve_gallery(
    problem: Problem, fits: Mapping[str, Fit], main: str | None, colours: Mapping[str, str]
) -> Gallery:
    """Show the data with each fit's curve."""
    curve, caption = problem.curve, []
    if not problem.response.has_spread:
        caption.append("Squares are the share of ones among neighbouring rows, ± a standard error.")
    elif problem.rows > data_plots.MOST_POINTS:
        caption.append(f"{data_plots.MOST_POINTS:,} of the rows, chosen at random, are shown.")
    if problem.response.has_spread and any(map(np.any, problem.sds.values())):
        some = "Bars" if problem.rows <= data_plots.MOST_BARS else "Bars, on a few rows,"
        caption.append(f"{some} are one stated standard deviation.")
    if problem.limits:
        caption.append("Triangles are limits, and point to where the value lies.")
    if main is not None:
        caption.append(
            "Curves are of the true input, so they need not follow the middle of the points, which "
            f"input noise spreads sideways. The band belongs to {main}."
        )
    if len(fits) > 1 and len(data_plots.panels(problem)) == 1:
        caption.append("The second figure shows each curve less that one.")
    if main is not None and len(curve.inputs) > 1:
        caption.append(
            "Each panel holds the other inputs at their medians, and moves the points there along "
            "the curve. Noise in those inputs then adds to their scatter."
        )
    if len(curve.inputs) * len(curve.outputs) > data_plots.MOST_PANELS:
        caption.append(f"Only the first {data_plots.MOST_PANELS} panels are drawn.")
    return Gallery(data_plots.curve_images(problem, fits, main, colours), " ".join(caption))


def residual_section(name: str, fit: Fit) -> Section:
    """Show how the rows lie around one fit's curve."""
    if not fit.problem.response.has_spread:
        caption = f"The response less its probability under {name}, averaged over nearby rows."
    else:
        caption = (
            f"Each row's distance from the curve of {name}, in standard deviations, with input and "
            "output errors joined. About 95% should lie in the shaded band. Any squares are "
            "means over nearby rows: a pattern in them speaks against the curve."
        )
    if fit.problem.limits.keys() & set(fit.problem.curve.outputs):
        caption += " Rows whose output is a limit are not shown."
    return Section("Residuals", [Gallery(data_plots.residual_images(fit), caption)])


def population_section(fits: Mapping[str, Fit], main: str, colours: Mapping[str, str]) -> Section:
    """Show what was learned about the true inputs."""
    fit = fits[main]
    if not fit.problem.noisy_inputs or fit.ignores_input_noise:
        return Section("True inputs", [])
    caption = f"Each row's true input as {main} restores it, from its own x and y."
    if fit.population is not None:
        components = counted(len(fit.population.weights), "Gaussian")
        caption = (
            f"The population of true inputs ({components}) over the measured ones, which the noise "
            f"makes wider. {caption}"
        )
    images = data_plots.population_images(fits, main, colours)
    return Section("True inputs", [Gallery(images, caption)])


def model_section(problem: Problem, fits: Mapping[str, Fit], main: str | None) -> Section:
    """List the options, the priors and every note of the fits."""
    rows = [[name, python_value(value)] for name, value in stated_options(problem).items()]
    resolved = None if main is None else fits[main].resolved
    priors = {} if resolved is None else resolved.priors
    hidden = set(problem.curve.parameters) - set(problem.model.meaningful)
    rows += [[f"prior on {name}", _prior(p)] for name, p in priors.items() if name not in hidden]
    holders: dict[str, list[str]] = {note: [] for note in problem.notes}
    for name, fit in fits.items():
        for note in dict.fromkeys(fit.notes):
            holders.setdefault(note, []).append(name)
    notes = [
        note if len(names) in (0, len(fits)) else f"{note} ({', '.join(names)})"
        for note, names in holders.items()
    ]
    blocks: list[Block] = [Table(("Setting", "Value"), rows, prose=(0, 1))]
    return Section("Model and notes", [*blocks, Bullets(notes)] if notes else blocks)


def _prior(prior: Any) -> str:
    settings = [f"{field.name} {getattr(prior, field.name):.5g}" for field in fields(prior)]
    return f"{type(prior).__name__}: {', '.join(settings)}"


def reproduce_section(command: str, seed: int | None) -> Section:
    """Give the command, the seed and the versions."""
    seeded = "No random numbers enter the estimates" if seed is None else f"Seed {seed}"
    return Section("Reproduce", [Code(command), Paragraph(f"{seeded}. {versions()}.", "quiet")])


def stated_options(problem: Problem) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    defaults = Problem.__init__.__kwdefaults__ or {}
    return {
        name: value
        for name, value in problem.options.items()
        if value is not None and not (isinstance(value, str) and value == defaults[name])
    }


def python_call(problem: Problem) -> str:
    """Return the Python that states the problem, with `data` and `...` for its arrays."""
    curve = python_value(problem.stated_curve)
    options = [f"{name}={python_value(value)}" for name, value in stated_options(problem).items()]
    return f"problem = ev.Problem({', '.join([curve, 'data', *options])})"


def python_value(value: Any) -> str:
    """Write a setting as Python, without the fields that are at their defaults."""
    if isinstance(value, Mapping):
        items = [f"{key!r}: {python_value(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    if is_dataclass(value):
        settings = [
            f"{field.name}={text}"
            for field in fields(value)
            if (text := python_value(getattr(value, field.name))) != repr(field.default)
        ]
        prefix = "ev." if type(value).__module__.startswith("eivppl.") else ""
        return f"{prefix}{type(value).__name__}({', '.join(settings)})"
    text = repr(value.item() if isinstance(value, np.generic) else value)
    if callable(value):
        return getattr(value, "__name__", "...")
    return "..." if len(text) > LONGEST_VALUE and not isinstance(value, str) else text
