"""Reading a spec, and planning the work that it calls for."""

import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.study.calibration import CalibrationSpec
from eivppl.study.cells import Cell
from eivppl.study.performance import PerformanceSpec
from eivppl.study.schema import choices
from eivppl.study.sic import SicSpec
from eivppl.study.spec import Spec, Study, check_cell_count

KINDS: dict[str, type[Spec]] = {
    "performance": PerformanceSpec,
    "calibration": CalibrationSpec,
    "sic": SicSpec,
}
MAX_SPEC_BYTES = 1_000_000
MAX_FITS = 5_000_000

type SpecSource = Study | str | os.PathLike[str] | Mapping[str, Any]


def read_study(source: SpecSource, *, repeats: int | None = None) -> Study:
    """Read a spec and check all of it, without running any repeat.

    Parameters
    ----------
    source : path, dict or Study
        A TOML file, or the same tables as a dictionary.
    repeats : int, optional
        Replaces the spec's `repeats`. A method's own `repeats` is still its upper limit.

    Raises
    ------
    InputError
        Naming the key that is wrong and the values that it may take.
    """
    if isinstance(source, Study):
        if repeats is not None:
            raise InputError("This Study is already planned: give `repeats` where it is made.")
        return source
    if isinstance(source, Mapping):
        return _plan(dict(source), Path.cwd(), repeats)
    path = user_path(source)
    text, tables = _read_toml(path)
    study = _plan(tables, path.absolute().parent, repeats)
    return Study(study.spec, study.cells, text, path.name)


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise InputError(f"{path} is too large: a spec may have {MAX_SPEC_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _plan(tables: dict[str, Any], folder: Path, repeats: int | None) -> Study:
    kind = tables.get("kind", "performance")
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"kind: there is no kind {kind!r:.60}. {choices(kind, KINDS)}")
    if repeats is not None:
        tables["repeats"] = repeats
    try:
        spec = KINDS[kind].read(tables)
        cells = spec.cells(folder)
    except RecursionError:
        raise InputError("The spec's tables are nested too deeply.") from None
    _check_size(cells)
    for cell in cells:
        cell.job.prepare()
    return Study(spec, tuple(cells))


def _check_size(cells: list[Cell]) -> None:
    labels = Counter((cell.scenario, cell.method) for cell in cells)
    (scenario, method), count = labels.most_common(1)[0]
    if count > 1:
        raise InputError(f"factors: {method!r} on {scenario!r} comes twice. Remove a level.")
    combinations = len({s for s, _ in labels}) * len({m for _, m in labels})
    check_cell_count(combinations)
    fits = combinations * max(cell.repeats for cell in cells)
    if fits > MAX_FITS:
        raise InputError(
            f"repeats: scenarios × methods × repeats is {fits:,}, and the limit is {MAX_FITS:,}. "
            "Split the study."
        )
