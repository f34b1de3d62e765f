"""Several methods on one problem."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from os import PathLike
from typing import Any, Literal

from eivppl.arguments import Progress, settled_seed
from eivppl.comparison.quantities import Quantity, quantities
from eivppl.errors import FitError, InputError
from eivppl.methods.base import Method
from eivppl.methods.registry import make_method
from eivppl.model.problem import Problem
from eivppl.numerics.compiled import wall_clock
from eivppl.results.fit import Fit

type Methods = Iterable[str | Method] | Mapping[str, str | Method] | str | Method
type Watcher = Callable[[str], AbstractContextManager[Progress | None]]

# Two methods agree if no parameter differs by more than this many standard errors.
AGREEMENT = 0.5

# The default methods, each with the number of true inputs beyond which it takes minutes, and why.
DEFAULT_METHODS: dict[str, tuple[float, str]] = {
    "naive": (float("inf"), ""),
    "odr": (float("inf"), ""),
    "sem:accept-reject": (2_000, "it waits for the worst row at every iteration"),
    "sem:metropolis": (5_000, "it runs a chain for every row at every iteration"),
    "sem:one-step": (30_000, "it redraws every row for hundreds of iterations"),
    "quadrature": (float("inf"), ""),
    "nuts": (2_000, "it samples every true input as a parameter"),
}
UNIDENTIFIED_LIMITS = {"nuts": (200, "it takes tiny steps among weights that are not identified")}


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one method fared.

    Attributes
    ----------
    status : {"converged", "failed", "not applicable", "left out"}
    fit : Fit or None
        For a method that failed, where it had got to, if anywhere.
    reason : str
        Why there is no converged fit.
    """

    status: Literal["converged", "failed", "not applicable", "left out"]
    method: Method | None = None
    fit: Fit | None = None
    reason: str = ""
    seconds: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The outcome of each method on one problem, by name."""

    problem: Problem
    outcomes: dict[str, Outcome]
    seed: int | None

    @cached_property
    def fits(self) -> dict[str, Fit]:
        """The fits that converged."""
        return {
            name: outcome.fit
            for name, outcome in self.outcomes.items()
            if outcome.status == "converged" and outcome.fit is not None
        }

    @property
    def failures(self) -> dict[str, str]:
        """For each method without a converged fit, the reason."""
        return {name: o.reason for name, o in self.outcomes.items() if name not in self.fits}

    @cached_property
    def reference(self) -> str | None:
        """The name of the converged method that approximates least: nuts, if it is there."""
        return max(
            self.fits,
            key=lambda name: (self.outcomes[name].method or Method).exactness,
            default=None,
        )

    @cached_property
    def quantities(self) -> dict[str, dict[str, Quantity]]:
        """Each converged method's estimates with their errors and intervals."""
        return {name: quantities(fit) for name, fit in self.fits.items()}

    @cached_property
    def distances(self) -> dict[str, dict[str, float]]:
        """(estimate − reference) / the reference's standard error, for the curve's quantities."""
        if self.reference is None:
            return {}
        yardstick = self.quantities[self.reference]
        return {
            method: {
                name: quantity.distance(yardstick[name])
                for name, quantity in found.items()
                if quantity.of_curve and name in yardstick
            }
            for method, found in self.quantities.items()
        }

    def farthest(self, method: str) -> tuple[str, float]:
        """Return the quantity on which a method is farthest from the reference, and how far."""
        found = self.distances[method].items()
        return max(found, key=lambda item: abs(item[1]), default=("", float("nan")))

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data, as `eivppl compare --json` prints it."""
        methods = {
            name: {"status": outcome.status, "reason": outcome.reason or None}
            | (self.fits[name].to_dict() if name in self.fits else {})
            | {"distance": self.distances.get(name)}
            for name, outcome in self.outcomes.items()
        }
        return {"reference": self.reference, "seed": self.seed, "methods": methods}

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write a self-contained report."""
        from eivppl.report.comparison import comparison_page

        comparison_page(self).write(path)

    def __repr__(self) -> str:
        from eivppl.report.estimates import comparison_text

        return comparison_text(self)


def unwatched(name: str) -> AbstractContextManager[None]:
    """Show no progress."""
    return nullcontext()


def compare(
    problem: Problem,
    methods: Methods | None = None,
    *,
    seed: int | None = None,
    watch: Watcher = unwatched,
) -> Comparison:
    """Fit one problem by several methods. A method that fails is recorded, and the rest go on.

    Parameters
    ----------
    problem : Problem
    methods : sequence or dict, optional
        Names or `Method` objects; the keys of a dict are their labels. By default naive, odr, the
        three SEM samplers, quadrature and nuts, less those that are too slow for so many rows.
    seed : int, optional
        Given to every method. Without one, a fresh seed is drawn and recorded.
    watch : function, optional
        Called with each label; returns a context manager that yields a `progress(done, total)`.

    Examples
    --------
    >>> compare(problem, seed=1).to_html("report.html")  # doctest: +SKIP
    """
    if not isinstance(problem, Problem):
        raise InputError(f"compare takes a Problem, not a {type(problem).__name__}")
    seed = settled_seed(seed)
    left_out = _too_slow(problem) if methods is None else {}
    labelled = _labelled(list(DEFAULT_METHODS) if methods is None else methods)
    # Otherwise the first method to need it would be charged for importing it.
    if any(method.random for method in labelled.values()):
        import_module("arviz_stats.base")
    outcomes = {
        name: left_out.get(name) or attempt(method, problem, seed, watch(name))
        for name, method in labelled.items()
    }
    return Comparison(problem, outcomes, seed)


def attempt(
    method: Method,
    problem: Problem,
    seed: int | None,
    watching: AbstractContextManager[Progress | None] | None = None,
) -> Outcome:
    """Run one method, and turn whatever stops it into an outcome."""
    began = wall_clock()
    try:
        with watching or nullcontext() as progress:
            fit = method.fit(problem, seed, progress)
    except InputError as error:
        return Outcome("not applicable", method, reason=str(error))
    except FitError as error:
        reason = getattr(error.partial, "failure", None) or str(error)
        return Outcome("failed", method, error.partial, reason, wall_clock() - began)
    except Exception as error:  # A user's method, or a sampler's library, can raise anything.
        reason = f"{type(error).__name__}: {error}"
        return Outcome("failed", method, None, reason, wall_clock() - began)
    return Outcome("converged", method, fit, seconds=fit.seconds)


def _too_slow(problem: Problem) -> dict[str, Outcome]:
    size = problem.rows * max(len(problem.noisy_inputs), 1)
    limits = DEFAULT_METHODS if problem.model.meaningful else DEFAULT_METHODS | UNIDENTIFIED_LIMITS
    return {
        name: Outcome(
            "left out",
            reason=f"{why}, which is slow beyond {most:,} noisy values (here {size:,}); "
            "ask for it by name to run it",
        )
        for name, (most, why) in limits.items()
        if size > most
    }


def _labelled(methods: Methods) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        pairs = [(str(label), make_method(method)) for label, method in methods.items()]
    else:
        single = isinstance(methods, str) or not isinstance(methods, Iterable)
        listed: list[Any] = [methods] if single else list(methods)  # type: ignore[arg-type]
        pairs = [(method.name, method) for method in map(make_method, listed)]
    if not pairs:
        raise InputError("there is no method to compare; leave methods out for the default ones")
    labelled: dict[str, Method] = {}
    for index, (label, method) in enumerate(pairs):
        earlier = sum(other == label for other, _ in pairs[:index])
        labelled[f"{label} ({earlier + 1})" if earlier else label] = method
    return labelled
