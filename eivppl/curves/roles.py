"""Deciding which of a curve's names are columns and which are parameters."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from eivppl.data.names import folded, matching, suggestion, without_unit
from eivppl.data.sources import Sources
from eivppl.data.table import Table, no_such_column
from eivppl.errors import InputError
from eivppl.wording import listed

type Columns = Table | Sources


def assign_roles(
    names: Sequence[str],
    table: Columns,
    outputs: Sequence[str],
    parameters: Sequence[str] | None,
    inputs: Sequence[str] | None,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the inputs and the parameters among `names`, or refuse if that would be a guess.

    `parameters` and `inputs` are what the user has said of either, if anything.
    """
    if parameters is None:
        found = _columns_among(names, table, outputs, inputs)
        parameters = [name for name in names if name not in found]
        _check_spelling(parameters, table.names, [*found, *outputs])
    else:
        for name in parameters:
            if name not in names:
                raise InputError(
                    f"parameters lists {name!r}, which the curve does not use."
                    f"{suggestion(name, names)} Its names are: {listed(names)}."
                )
        found = [name for name in names if name not in parameters]
    if not found:
        raise InputError(
            f"The curve has no input: none of its names ({listed(names)}) is a column. "
            f"The columns are: {listed(table.names)}. For a constant, write 'y ~ a + 0*x'."
        )
    check_columns(table, found, outputs)
    if not parameters:
        raise InputError(
            f"The curve has no parameters: all its names ({listed(names)}) are columns. Write "
            "them out, as in 'y ~ a + b*x', or list them in parameters= if columns share a name."
        )
    return tuple(found), tuple(parameters)


def check_columns(table: Columns, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Refuse a curve whose inputs and outputs are not all different columns of the table."""
    seen: dict[str, str] = {}
    for name in (*outputs, *inputs):
        if name not in table:
            raise no_such_column(name, table.names)
        column = next(iter(matching(name, table.names)), name)
        if column in seen:
            first = "an output" if seen[column] in outputs else "an input"
            raise InputError(
                f"The column {column!r} is already {first} of the curve, and cannot be used "
                f"again as {name!r}. Each input and each output needs a column of its own."
            )
        seen[column] = name


def _columns_among(
    names: Sequence[str], table: Columns, outputs: Sequence[str], inputs: Sequence[str] | None
) -> list[str]:
    exact = [name for name in names if name in table.names or name in (inputs or ())]
    taken = {column for name in (*exact, *outputs) for column in matching(name, table.names)}
    # In v ~ V*s/(K + s) the column v is spoken for, so V is a parameter.
    loose = [
        name for name in names if name not in exact and set(matching(name, table.names)) - taken
    ]
    if not loose or (exact and inputs):
        return exact
    if len(loose) == 1 and not exact:
        return loose  # A curve needs an input, and there is no other.
    name = loose[0]
    column = matching(name, table.names)[0]
    raise InputError(
        f"{name!r} could be a parameter, or the column {column!r}. Spell the columns as the data "
        "do, and either rename the parameter or list the parameters in parameters=."
    )


def _check_spelling(parameters: Sequence[str], columns: Sequence[str], used: Sequence[str]) -> None:
    taken = {column for name in used for column in matching(name, columns)}
    for name in parameters:
        if not re.fullmatch(r"\w+", name):
            raise no_such_column(name, columns)
        for column in columns:
            if _is_slip(name, column, column in taken):
                raise InputError(
                    f"{name!r} is not a column. Did you mean {column!r}"
                    f"{'' if column.isidentifier() else ', in backticks'}? If {name!r} is a "
                    "parameter, rename it or list the parameters in parameters=."
                )


def _is_slip(name: str, column: str, is_used: bool) -> bool:
    """Return whether `name` looks like an attempt to type `column`."""
    typed, meant = folded(name), folded(without_unit(column))
    if typed == folded(column):
        return False  # Settled with the other spellings.
    if typed in (meant, re.sub(r"\W", "", folded(column))):
        return not is_used or name == without_unit(column)
    if is_used and re.fullmatch(rf"{re.escape(meant)}(\d+|_\w+)", name.casefold()):
        return False  # time0 and dose_50 are named after their columns on purpose.
    if re.fullmatch(r"[xX]\d+", column) and re.fullmatch(rf"{column[0]}[1-9]\d*", name):
        return True
    # Short names are all alike, and a slip seldom hits the first letter: rate is not date.
    if min(len(typed), len(meant)) < 3 or typed[0] != meant[0]:
        return False
    kept = sum(block.size for block in SequenceMatcher(None, typed, meant).get_matching_blocks())
    longest = max(len(typed), len(meant))
    return longest - kept <= (1 if longest < 8 else 2) and (longest > 3 or not is_used)
