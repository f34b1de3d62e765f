"""One repeat of a study on its own, and a study made from a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

from eivppl.arguments import check_count
from eivppl.errors import InputError
from eivppl.results.fit import Fit
from eivppl.study.design import Assumptions, Design
from eivppl.study.planning import SpecSource, read_study
from eivppl.study.spec import Study
from eivppl.study.trial import FitJob


def rerun_repeat(spec: SpecSource, scenario: str, method: str, repeat: int) -> Fit:
    """Return the fit that a study made, or would make, in one repeat.

    Parameters
    ----------
    spec : path, dict or Study
    scenario, method : str
        As the results and the report label them.
    repeat : int
        Counted from 0.

    Raises
    ------
    FitError
        If the fit failed in the study. `fit.problem` holds the data otherwise.
    """
    job = read_study(spec).cell(scenario, method).job
    if not isinstance(job, FitJob):
        raise InputError("The repeats of this kind of study are not fits.")
    repeat = check_count(repeat, "The repeat", 0)
    trial = job.trial_type(job)
    return trial.fit(trial.problem(repeat), repeat)


def study_from_fit(
    fit: Fit,
    methods: Sequence[str] | Mapping[str, Any] = ("auto", "odr", "naive"),
    *,
    repeats: int = 200,
    seed: int = 0,
) -> Study:
    """Plan a study that asks which method can be trusted on data like those of `fit`.

    The rows, sds, gaps and limits are the fit's, and its estimates are the truth. Pass the
    result to `run_study`.

    Parameters
    ----------
    fit : Fit
    methods : list of str, or dict
        Names, or the `methods` tables of a spec. The others are paired with the first.
    repeats, seed : int
    """
    problem = fit.problem
    options = {key: value for key, value in problem.options.items() if value is not None}
    if options.pop("missing", None) is not None:
        options["missing_codes"] = []  # The columns that were used hold none any more.
    table = dict(problem.sources.used)

    def as_column(given: Any, name: str) -> Any:
        if isinstance(given, Mapping):
            return {key: as_column(item, f"{key} {name}") for key, item in given.items()}
        if not isinstance(given, str):
            table[f"({name})"] = problem.sources.text(given, name)
        return given if isinstance(given, str) else f"({name})"

    options |= {key: as_column(options[key], key) for key in options.keys() & {"limit", "group"}}
    options |= {"y": list(problem.curve.outputs), "parameters": list(problem.curve.parameters)}
    if "replicates" in options:
        options["replicates"] = {name: list(v) for name, v in options["replicates"].items()}
    assumed = Assumptions.model_fields.keys() - Design.model_fields.keys() | {
        "population",
        "scatter",
    }
    design = {key: value for key, value in options.items() if key not in assumed} | {
        "curve": problem.stated_curve,
        "data": table,
        "truth": {k: v for k, v in fit.estimates.items() if k in problem.curve.parameters},
        "fit": {key: value for key, value in options.items() if key in assumed},
    }
    return read_study(
        {
            "title": f"Methods on data like yours: {problem.curve.label}",
            "seed": seed,
            "repeats": repeats,
            "designs": {"your data": design},
            "methods": dict(methods) if isinstance(methods, Mapping) else list(methods),
        }
    )
