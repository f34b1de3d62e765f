"""From the text of an `Sd` to a formula on a problem's rows."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from eivppl.curves.base import Curve
from eivppl.curves.formula import Formula, constants_in
from eivppl.curves.parser import Equation, parse
from eivppl.curves.roles import is_slip
from eivppl.data.names import folded
from eivppl.data.sources import Sources
from eivppl.data.units import DIMENSIONLESS, convert
from eivppl.errors import InputError
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.formula import SdFormula
from eivppl.model.noise.readings import Reading, Units
from eivppl.numerics.arrays import Array
from eivppl.wording import listed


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
    equations = _parsed(text, own)
    meant = {
        alias: own if own in names else names[0]
        for alias, names in (("x", curve.inputs), ("y", curve.outputs))
        if (len(names) == 1 or own in names) and alias not in sources
    }
    meant |= {sources.table.header(name): name for name in channels if name in sources.table}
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
        elif name in sources.names and name not in estimated:
            column = _in_own_unit(name, own, sources)
            blank = np.isin(np.arange(sources.rows), units.first) & np.isnan(column)
            sources.refuse(blank, f"{name}, in the Sd of {own}, is missing")
            column = column[units.first]
            latent.append(None)
        else:
            if name not in estimated:
                _check_spelling(name, own, sources, meant)
            coefficients += [] if name in constants_in(equations) else [name]
            continue
        inputs.append(name)
        values.append(column)
    parsed = Formula(text, inputs, coefficients)
    formula = SdFormula(parsed, parsed.parameters, tuple(values), tuple(latent))
    _check_sign(formula, own, sources, units)
    return formula


def _parsed(text: str, own: str) -> tuple[Equation, ...]:
    try:
        equations = parse(text)
    except InputError as error:
        if "%" in text:
            advice = 'has a % sign. Write 5% of the reading as Sd("0.05*x") or Sd("0.05*y").'
            raise InputError(f"the Sd of {own}, {text!r}, {advice}") from None
        advice = f" Numbers are in the unit of {own}, which is not written."
        has_unit = re.search(r"\b\d[\d.]*\s*(?![eE][-+]?\d)[^\W\d]", text)
        raise InputError(f"in the Sd of {own}: {error}{advice if has_unit else ''}") from None
    if len(equations) > 1 or equations[0].output:
        raise InputError(f"the Sd of {own} must be one expression with no left side, not {text!r}")
    return equations


def _check_spelling(name: str, own: str, sources: Sources, variables: Collection[str]) -> None:
    """Refuse to estimate what looks like a column or a variable."""
    names = list(dict.fromkeys([*variables, *sources.names]))
    close = [n for n in names if folded(n) == folded(name) or is_slip(name, n, n in variables)]
    if close or name in ("x", "y") or not name.isidentifier():
        advice = f"Did you mean {close[0]!r}?" if close else f"The names are: {listed(names)}."
        raise InputError(
            f"{name!r}, in the Sd of {own}, is no column or variable. {advice} If it is to be "
            "estimated, give it another name."
        )


def _in_own_unit(column: str, own: str, sources: Sources) -> Array:
    """Return a column in its variable's unit, or a percentage as a share, where it is either."""
    given = sources.table.reading(column).unit
    for unit in (sources.unit(own), DIMENSIONLESS):
        with suppress(InputError):
            convert(np.ones(1), given, unit, column, difference=True)
            return sources.per_row(sources.as_difference(column, unit, column), column)
    return sources.column(column)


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
