"""The noise and the population that a fit came to, in words."""

from eivppl.model.noise.channel import Channel
from eivppl.report.page import number
from eivppl.results.chosen import scale_text, term_text, unfloored
from eivppl.results.fit import Fit
from eivppl.wording import counted, join_words


def model_rows(fit: Fit) -> list[list[str]]:
    """Return a heading and a description for each noisy variable, and for the population."""
    rows = [
        [f"noise on {channel.name}", "; ".join([_size(fit, channel), *_additions(fit, channel)])]
        for channel in fit.model.channels
        if not channel.family.discrete
    ]
    if fit.population is not None:
        parts = [counted(len(fit.population.weights), "Gaussian")]
        parts += [f"on the scale of {scale_text(n, *s)}" for n, s in fit.choices.scale.items()]
        if terms := [*fit.problem.covariates, *map(term_text, fit.choices.covariates)]:
            parts += [f"dependent on {join_words(terms)}"] * bool(fit.model.population.covariates)
        rows.append(["law of the true inputs", "; ".join(parts)])
    return rows


def _size(fit: Fit, channel: Channel) -> str:
    name, stated = channel.name, fit.problem.readings[channel.name].formula
    if name in fit.choices.error_bars:
        return f"sd = {unfloored(fit.choices.error_bars[name], name)}, at the true value"
    if not stated:
        return f"sd estimated as {channel.level}" if channel.level else "sd as stated"
    found = [f"{n} = {number(fit.estimates[n])}" for n in _coefficients(fit, name)]
    where = ", at the true values" * bool(fit.resolved and channel.varies)
    return f"sd = {stated}{where}" + (f", with {join_words(found)}" if found else "")


def _coefficients(fit: Fit, name: str) -> list[str]:
    formula = fit.problem.statement.formulas[name]
    return [coefficient for coefficient in formula.coefficients if coefficient in fit.estimates]


def _additions(fit: Fit, channel: Channel) -> list[str]:
    found = []
    if channel.scatter:
        shown = channel.name in fit.scattered
        found.append(f"intrinsic scatter {'estimated' if shown else 'allowed for, but not seen'}")
    if channel.growth:
        found.append("a part that grows with the signal")
    if channel.wild:
        found.append("heavy tails for wild rows")
    return found
