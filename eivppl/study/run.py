"""Run a study from its spec to its files."""

import itertools
import os
import shutil
from pathlib import Path

from eivppl.arguments import Progress, check_count
from eivppl.errors import InputError
from eivppl.files import atomic_path, check_writable, user_path
from eivppl.study.planning import SpecSource, read_study
from eivppl.study.results import StudyResults, collect
from eivppl.study.runner import run_missing
from eivppl.study.store import open_store

OUTPUTS = ("results.nc", "summary.csv", "report.html")
FIGURE_FORMATS = ("pdf", "svg")
MAX_WORKERS = 1024


def run_study(
    spec: SpecSource,
    output: str | os.PathLike[str],
    *,
    repeats: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    figures: str | None = None,
    progress: Progress | None = None,
) -> StudyResults:
    """Run a study, or the part of it that `output` does not hold yet.

    Parameters
    ----------
    spec : path, dict or Study
        A TOML file, the same tables as a dictionary, or what `study_from_fit` returns.
    output : path
        The folder for report.html, results.nc and summary.csv. Each repeat is saved there as it
        arrives, so a run that was stopped resumes.
    repeats : int, optional
        Replaces the spec's `repeats`.
    workers : int, optional
        Local processes. The default is one for each core. Results do not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler, to use its workers instead.
    figures : {"pdf", "svg"}, optional
        Also save each figure of the report in this format, in `output`/figures.
    progress : callable, optional
        Called with the number of fits done and their total.

    Raises
    ------
    InputError
        Before any work, if the spec has a mistake, the folder cannot be written to, or it holds
        results of a design or method that has since changed.
    """
    if workers is not None:
        check_count(workers, "workers", 1, MAX_WORKERS)
    if workers and scheduler:
        raise InputError("Give workers or a scheduler, not both: a scheduler has its own workers.")
    if figures not in (None, *FIGURE_FORMATS):
        raise InputError(f"figures must be one of {', '.join(FIGURE_FORMATS)}, not {figures!r}.")
    study = read_study(spec, repeats=repeats)
    folder = user_path(output)
    _make_folder(folder, figures)
    # Files that no store accounts for are someone's only copy.
    if not (folder / "repeats.sqlite").exists():
        _keep_earlier(folder)
    with open_store(folder / "repeats.sqlite") as store:
        store.register(study.cells)
        if store.would_drop(study.cells):
            _keep_earlier(folder)
        run_missing(study.cells, store, workers=workers, scheduler=scheduler, progress=progress)
        results = collect(study, store)
        store.mark_published(study.cells)
    results.to_netcdf(folder / "results.nc")
    results.to_csv(folder / "summary.csv")
    results.to_html(folder / "report.html", figures=figures)
    return results


def _make_folder(folder: Path, figures: str | None) -> None:
    try:
        (folder / "figures" if figures else folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as the output folder: {error.strerror}.") from None
    for name in OUTPUTS:
        check_writable(folder / name)


def _keep_earlier(folder: Path) -> None:
    """Copy the files aside when the new ones will not hold all that they do."""
    files = [folder / name for name in OUTPUTS if (folder / name).exists()]
    if files:
        places = (folder / f"earlier-{number}" for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir()
        for file in files:
            with atomic_path(place / file.name) as copy:
                shutil.copy2(file, copy)
