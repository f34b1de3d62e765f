"""Options that are given as quantities, put into the units of their variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eivppl.data.sources import Sources
from eivppl.data.units import DIMENSIONLESS, Unit, has_unit
from eivppl.errors import InputError
from eivppl.model.noise.channel import Channel
from eivppl.model.options import Asymmetric, Berkson, Relative, Sd
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import scatter_name


def plain_noise(sources: Sources, noise: Any, unit: Unit, what: str) -> Any:
    """Return the description of a variable's noise, with its sds in `unit`."""
    if noise is None or isinstance(noise, Prior | Sd):
        return noise
    if isinstance(noise, Relative | Asymmetric | Berkson):
        unit = DIMENSIONLESS if isinstance(noise, Relative) else unit
        sds = {key: plain_noise(sources, sd, unit, what) for key, sd in vars(noise).items()}
        return replace(noise, **sds)
    return sources.as_difference(noise, unit, what)


def plain_errors(
    sources: Sources, options: Mapping[str, Any], inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, Any]:
    """Return the options `sx`, `sy` and `rho` without units."""
    # A variable's unit is settled before its column can be taken for another's sd.
    units = {name: sources.unit(name) for name in (*inputs, *outputs)}

    def by_variable(option: str, names: Sequence[str]) -> Any:
        given = options[option]
        if not isinstance(given, Mapping):
            if len({str(units[name]) for name in names}) == 1:
                what = f"{option} (the sd of {', '.join(names)})"
                return plain_noise(sources, given, units[names[0]], what)
            if given is None or option == "sx":
                return given
            given = dict.fromkeys(names, given)
        return {
            name: plain_noise(sources, noise, units[name], f"{option} (the sd of {name})")
            if name in names
            else noise
            for name, noise in given.items()
        }

    rho = options["rho"]
    if isinstance(rho, Mapping):
        rho = {pair: plain_noise(sources, r, DIMENSIONLESS, "rho") for pair, r in rho.items()}
    else:
        rho = plain_noise(sources, rho, DIMENSIONLESS, "rho")
    return {"sx": by_variable("sx", inputs), "sy": by_variable("sy", outputs), "rho": rho}


def plain_constraints(
    sources: Sources, options: Mapping[str, Any], inputs: list[Channel], outputs: list[Channel]
) -> dict[str, Any]:
    """Return the options `bounds`, `fixed` and `start` without units."""
    owners = {channel.level: channel for channel in (*inputs, *outputs)}
    owners |= {scatter_name(channel.name, len(outputs)): channel for channel in outputs}

    def plain(value: Any, name: str, option: str) -> Any:
        if not has_unit(value):
            return value
        if name not in owners:
            raise InputError(
                f"{option} for {name} has a unit, but a curve's parameters have none. Give a plain "
                "number, for inputs and outputs in the units of their columns."
            )
        if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
            return tuple(plain(end, name, option) for end in value)
        unit = DIMENSIONLESS if owners[name].logarithmic else sources.unit(owners[name].name)
        return sources.as_difference(value, unit, f"{option} for {name}")

    return {
        option: {name: plain(value, name, option) for name, value in options[option].items()}
        for option in ("bounds", "fixed", "start")
        if isinstance(options[option], Mapping)
    }
