"""Proposals about the noise: that it grows with the signal, and that a few rows are wild."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eivppl.inference.choice import hints
from eivppl.inference.choice.error_bars import bar_formula
from eivppl.inference.choice.selection import Proposal, Selection
from eivppl.inference.start.expansion import Expansion
from eivppl.model.laws.base import NoiseLaw
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.wild import Wild
from eivppl.model.problem import Problem

# Heavy tails give a row two peaks, which takes too many nodes with more noisy inputs than this.
MOST_INPUTS = 2


def _open(problem: Problem, kind: str, channel: Channel) -> bool:
    """Say whether the user has left this about a variable's noise to the data."""
    stated = problem.options["scatter"]
    stated = stated.get(channel.name) if isinstance(stated, dict) else stated
    refused = stated is not None and not stated
    return kind in problem.adapts and not refused and isinstance(channel.family, NoiseLaw)


def error_bars(problem: Problem) -> dict[str, str]:
    """Return the formula of each variable whose stated bars are a function of its reading."""
    statement = problem.statement
    found = {
        channel.name: bar_formula(channel)
        for channel in map(statement.stated.__getitem__, (*statement.noisy, *problem.curve.outputs))
        if _open(problem, "error_bars", channel) and not statement.correlations.with_inputs
        if np.ndim(channel.sd) and not np.ndim(channel.replicates) and channel.side is None
        if not (channel.formula or channel.logarithmic or channel.name in statement.set_points)
    }
    return {name: text for name, text in found.items() if text}


def growth(current: Selection) -> Iterator[Proposal]:
    """Propose that an output's unknown noise, or its scatter, grows with the signal."""
    model, expansion, choices = current.model, current.expansion, current.choices
    for j, channel in enumerate(model.outputs.channels):
        unknown = channel.scatter or (channel.level and not channel.pooled_level)
        able = unknown and not (channel.growth or channel.logarithmic or model.outputs.with_inputs)
        # Under flat priors either part of the noise could shrink for ever.
        able, usable = able and not current.problem.constraints.flat, expansion.usable[j]
        if not (able and _open(current.problem, "growth", channel) and usable.any()):
            continue
        y = channel.observed[usable]
        # Measured from the value nearest zero, the signal does not depend on a far origin.
        least = float(np.clip(0.0, y.min(), y.max()))
        span = float(np.abs(y - least).max())
        if span and hints.suggests_growth(current, j, least):
            grown = {**choices.growth, channel.name: (least, span)}
            yield Proposal(replace(choices, growth=grown), 4)


def wild_rows(current: Selection) -> Iterator[Proposal]:
    """Propose heavy tails for an output that has rows far from a robust fit."""
    model, choices = current.model, current.choices
    able = [
        (j, channel)
        for j, channel in enumerate(model.outputs.channels)
        if _open(current.problem, "wild_rows", channel) and len(model.outputs.with_outputs) < 2
        if not (channel.wild or channel.family.heavy_tailed) and len(model.inputs) <= MOST_INPUTS
    ]
    robust = _robust_fit(current) if able else current.expansion
    for j, channel in able:
        outlying = robust.outlying()[j]
        if not hints.has_far_rows(outlying):
            continue
        y = channel.observed[robust.usable[j]]
        low, middle, high = np.quantile(y, [0.1, 0.5, 0.9]).tolist()
        law = middle, (high - low) / 2 or channel.spread
        if hints.suggests_wildness(current, robust, j, outlying, Wild("", *law)):
            wild = replace(choices, wild_rows={**choices.wild_rows, channel.name: law})
            tamed = Expansion(current.problem.statement.model(wild), robust.theta)
            yield Proposal(wild, 2, tamed)


def no_wild_rows(current: Selection) -> Iterator[Proposal]:
    """Propose that rows only looked wild for want of what has been added since."""
    for name in current.choices.wild_rows:
        rest = {other: law for other, law in current.choices.wild_rows.items() if other != name}
        yield Proposal(replace(current.choices, wild_rows=rest), -2)


def _robust_fit(current: Selection) -> Expansion:
    """Return least squares, unless a fit to a few rows halves the median squared residual."""
    expansion = current.expansion
    if not current.model.meaningful:
        return expansion
    theta, share = current.search.least_median(expansion.theta)
    return Expansion(expansion.model, theta) if share <= 0.5 else expansion
