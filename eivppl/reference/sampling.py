"""One run of nutpie, reduced to arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow  # type: ignore[import-untyped]

from eivppl.numerics.arrays import Array
from eivppl.reference.compiling import Compiled

PROGRESS_SECONDS = 0.2


@dataclass(frozen=True)
class Run:
    """What a run gave after warm-up, and what all of it cost.

    Attributes
    ----------
    draws : dict
        Each variable as (chain, draw, flattened).
    """

    draws: dict[str, Array]
    divergences: int
    gradients: int


def sample(
    compiled: Compiled, names: Sequence[str], report: Callable[[int], None], **settings: Any
) -> Run:
    """Sample in silence, telling `report` now and then how many draws have been made."""
    made = [0]

    def note(chains: Sequence[Any]) -> None:
        made[0] = sum(chain.finished_draws for chain in chains)

    sampler = nutpie.sample(
        compiled,
        blocking=False,
        progress_bar=False,
        progress_callback=note,
        return_raw_trace=True,
        **settings,
    )
    # Waiting here keeps `report` on the caller's thread, and lets Ctrl-C through.
    try:
        while True:
            report(made[0])
            try:
                trace = sampler.wait(timeout=PROGRESS_SECONDS)
                break
            except TimeoutError:
                continue
    except (KeyboardInterrupt, SystemExit):
        sampler.cancel()
        raise
    values, statistics = trace.get_arrow_trace()
    tune = settings["tune"]
    return Run(
        {name: _column(values, name)[:, tune:] for name in names},
        int(_column(statistics, "diverging")[:, tune:].sum()),
        int(_column(statistics, "n_steps").sum()),
    )


def _column(chains: Sequence[Any], name: str) -> Array:
    columns = [pyarrow.array(chain.column(name)) for chain in chains]
    flat = [column.flatten() if hasattr(column, "flatten") else column for column in columns]
    values = np.array([column.to_numpy(zero_copy_only=False) for column in flat])
    return values.reshape(len(columns), len(columns[0]), -1)
