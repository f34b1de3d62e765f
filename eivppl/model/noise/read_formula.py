"""From the text of an `Sd` to a formula on a problem's rows."""

from collections.abc import Collection, Mapping

import numpy as np

from eivppl.curves.base import Curve
from eivppl.curves.formula import Formula, constants_in
from eivppl.curves.parser import parse
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.formula import SdFormula
from eivppl.model.noise.readings import Reading, Units


def read_formula(
    reading: Reading,
    curve: Curve,
    channels: Mapping[str, Channel],
    noisy: Collection[str],
    sources: Sources,
    units: Units,
    estimated: Collection[str] = (),
) -> SdFormula:
    """Bind a reading's formula. `noisy` are the inputs that have true values of their own.

    Names that a fit has `estimated` are coefficients, even if new points have such a column.
    """
    assert reading.formula is not None
    text, own = reading.formula, reading.name
    equations = parse(text)
    if len(equations) > 1 or equations[0].output:
        raise InputError(f"the Sd of {own} must be one expression with no left side, not {text!r}")
    meant = {
        alias: names[0]
        for alias, names in (("x", curve.inputs), ("y", curve.outputs))
        if len(names) == 1 and alias not in sources
    }
    meant |= {name: name for name in channels}
    allowed = {*curve.inputs, own} if own in curve.outputs else {own}
    inputs, coefficients, values, latent = [], [], [], []
    for name in equations[0].names:
        if name in meant:
            channel = channels[variable := meant[name]]
            is_true = variable in noisy or variable in curve.outputs
            if is_true and variable not in allowed:
                raise InputError(
                    f"the Sd of {own} cannot depend on the true {variable}. An input's sd may use "
                    "its own true value, and an output's may use the inputs' too."
                )
            column = channel.from_working(channel.observed)
            if channel.present is not None:
                column = np.where(channel.present, column, np.median(column[channel.present]))
            # The sd about a set point depends on that, and not on the true value.
            latent.append(variable if is_true and not reading.berkson else None)
        elif name in sources and name not in estimated:
            blank = np.isin(np.arange(sources.rows), units.first) & np.isnan(sources.numbers(name))
            sources.refuse(blank, f"{name}, in the Sd of {own}, is missing")
            column = sources.numbers(name)[units.first]
            latent.append(None)
        else:
            coefficients += [] if name in constants_in(equations) else [name]
            continue
        inputs.append(name)
        values.append(column)
    parsed = Formula(text, inputs, coefficients)
    formula = SdFormula(parsed, parsed.parameters, tuple(values), tuple(latent))
    _check_sign(formula, own, sources, units)
    return formula


@np.errstate(all="ignore")
def _check_sign(formula: SdFormula, own: str, sources: Sources, units: Units) -> None:
    """Refuse a formula that is no sd at the readings. One of a true value may vanish at a few."""
    usual = [np.asarray(formula.signed.get(name, 1.0)) for name in formula.coefficients]
    sd = formula.formula.value(formula.values, usual)[0]
    bad = ~np.isfinite(sd) | (sd <= 0)
    if not formula.variables or bad.mean() > 0.5:
        rows = np.isin(
            np.arange(sources.rows), units.first[np.broadcast_to(bad, units.first.shape)]
        )
        sources.refuse(
            rows,
            f"the Sd of {own} is not positive",
            "For a share of a value that can be negative, write abs(...).",
        )
