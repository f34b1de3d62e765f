"""Naming each choice that was made from the data."""

import re
from collections import Counter

import numpy as np

from eivppl.model.choices import Choices, Term
from eivppl.numerics.arrays import Mask
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.wording import join_words


@engine_conditions()
def wild_rows(fit: Estimate) -> Mask:
    """Return for each output and row whether the measurement is more likely wild than not."""
    channels = fit.model.outputs.channels
    if not any(channel.wild for channel in channels):
        return np.zeros((len(channels), fit.model.rows), dtype=bool)
    blocks = [
        [rule.expect(chance) for chance in rule.spread(block).terms(rule.sound_nodes).wildness]
        for block, rule in fit.likelihood().blocks(fit.coordinates, fine=False)
    ]
    return np.asarray(np.hstack(blocks) > 0.5)


def chosen(fit: Estimate, choices: Choices) -> list[str]:
    """Return a note for each choice, with the option that turns it off."""
    found = {
        "error_bars": _error_bars(choices),
        "growth": _growth(fit, choices),
        "wild_rows": _wild(fit),
        "scale": _scales(choices),
        "covariates": _covariates(choices),
    }
    notes = [
        f"{output} scatters more than its noise explains, so its intrinsic scatter is reported: "
        f"{fit.estimates[name]:.3g}."
        for output, name in fit.scattered.items()
        if fit.problem.scatter[output] is None and output not in choices.growth
    ]
    notes += [f"{text} (adapt: {kind})." for kind, texts in found.items() for text in texts]
    notes += _smoothness(fit, choices)
    if fit.model.population.is_learned_mixture:
        parts = fit.model.population.components
        notes.append(f"The true inputs were modelled as a mixture of {parts} Gaussians.")
    return notes


def unfloored(text: str, name: str) -> str:
    """Write the formula of some bars, less the outer maximum that only keeps it from vanishing."""
    return name.join(re.split(r"\bv\b", text[4:].rpartition(",")[0]))


def _smoothness(fit: Estimate, choices: Choices) -> list[str]:
    if not choices.smoothness:
        return []
    layout = fit.model.layout
    variances = (fit.root[[layout.index[name] for name in choices.smoothness]] ** 2).sum(axis=1)
    from_prior = np.minimum(variances / np.square(list(choices.smoothness.values())), 1).sum()
    count = len(layout.parameters)
    return [
        f"The curve's smoothness was learned: its {count} weights count as "
        f"{count - from_prior:.1f} free parameters (state weight_sd to set it yourself)."
    ]


def _error_bars(choices: Choices) -> list[str]:
    return [
        f"The error bars of {name} follow its reading, as {unfloored(text, name)}, so they were "
        "taken at the true value"
        for name, text in choices.error_bars.items()
    ]


def _growth(fit: Estimate, choices: Choices) -> list[str]:
    notes = []
    for channel in fit.model.outputs.channels:
        if channel.growth:
            size, power = channel.growth.coefficients
            least, span = choices.growth[channel.name]
            floor = channel.scatter or channel.level
            kind = "intrinsic scatter" if channel.scatter else "noise"
            signal = f"{channel.name} - {least:.4g}".replace("- -", "+ ") if least else channel.name
            notes.append(
                f"The {kind} of {channel.name} grows with the signal: its sd is {floor} and "
                f"{size}*(|{signal}|/{span:.4g})^{power}, added in quadrature"
            )
    return notes


def _wild(fit: Estimate) -> list[str]:
    notes, table = [], fit.problem.sources.table
    for channel, wild in zip(fit.model.outputs.channels, wild_rows(fit), strict=True):
        if channel.wild:
            named = (
                f"Wild, and so with little or no weight: {table.row_labels(fit.model.labels[wild])}"
                if wild.any()
                else "No one row is more likely wild than not"
            )
            where = f" in {channel.name}" if len(fit.model.outputs.channels) > 1 else ""
            notes.append(f"Heavy tails were allowed for outliers{where}. {named}")
    return notes


def scale_text(name: str, centre: float, knee: float) -> str:
    return f"asinh(({name} - {centre:.4g})/{knee:.3g})" if knee else f"log({name})"


def _scales(choices: Choices) -> list[str]:
    return [
        f"{name} spans decades, so its population lies on the scale of {scale_text(name, *scale)}"
        for name, scale in choices.scale.items()
    ]


def term_text(term: Term) -> str:
    return " × ".join(f"{n} to the power {k}" if k > 1 else n for n, k in Counter(term).items())


def _covariates(choices: Choices) -> list[str]:
    terms = [term_text(term) for term in choices.covariates]
    return [f"The true inputs' population depends on {join_words(terms)}"] if terms else []
