"""The one mechanism by which a model is extended, and the one rule by which that is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.choice.priors import choose_priors, weight_priors
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.population import PopulationPosterior, Rows
from eivppl.inference.marginal.posterior import Marginal
from eivppl.inference.mode import ROUGH, Candidate, approach, climb
from eivppl.inference.optimiser import maximise
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import Search
from eivppl.model.choices import Choices
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.start import population_of_measurements, population_start
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, total

# In standard errors: the move of an interval that halves the evidence which is asked for.
NOTABLE_MOVE = 0.1
# However large the move, evidence counts for no more than this many times itself.
MOST_WEIGHT = 5.0
# A Gaussian with many parameters gains up to two for each by chance, and moves much. So beyond the
# first few, each must gain this.
FEW_PARAMETERS, GAIN_FOR_EACH = 9, 2.5


def move(before: Candidate, after: Candidate) -> float:
    """Return the most that an end of a parameter's interval shifts, in standard errors."""
    at = [before.model.layout.index[name] for name in before.model.meaningful]
    shift = np.abs(after.point.coordinates[at] - before.point.coordinates[at])
    shift += 2 * np.abs(after.stderr[at] - before.stderr[at])
    return float((shift / before.stderr[at]).max(initial=0.0))


def needed_gain(cost: float, weight: float = MOST_WEIGHT) -> float:
    return max(cost / min(weight, MOST_WEIGHT), GAIN_FOR_EACH * (cost - FEW_PARAMETERS))


def worth_keeping(smaller: Candidate, larger: Candidate, cost: float) -> bool:
    """Apply AIC, and ask for less evidence the more the extension would change the answer.

    What is left out then either has little for it in the data, or hardly moves any interval.
    """
    gain = larger.point.log_likelihood - smaller.point.log_likelihood
    if not (gain > 0 and larger.point.converged):
        return False
    weight = 1 + (move(smaller, larger) / NOTABLE_MOVE) ** 2
    return gain > needed_gain(cost, weight)


@dataclass(frozen=True)
class Proposal:
    """Other choices, and what they cost in parameters: less than 0 for a simpler model.

    Attributes
    ----------
    expansion : Expansion, optional
        Another least-squares fit to start from.
    rows : Rows, optional
        What a changed population starts from.
    """

    choices: Choices
    cost: float
    expansion: Expansion | None = None
    rows: Rows | None = None


@dataclass(frozen=True)
class Selection:
    """A problem's model so far. It is fitted only when something has to be compared with it.

    `last_move` is how far the extension that led to it moved the answer, and `found` holds the
    fit once there is one.
    """

    problem: Problem
    search: Search
    choices: Choices
    expansion: Expansion
    posterior: Posterior
    last_move: float = 0.0
    found: list[Candidate] = field(default_factory=list)

    @classmethod
    def around(cls, search: Search, choices: Choices, expansion: Expansion) -> "Selection":
        problem = search.problem
        model = problem.statement.model(choices)
        priors = choose_priors(problem, expansion) | weight_priors(choices.smoothness)
        posterior = expansion.posterior(model, priors, problem.constraints.bounds)
        return cls(problem, search, choices, expansion, posterior)

    @property
    def model(self) -> Model:
        """The model of all the rows."""
        return self.posterior.model

    def start_values(self) -> dict[str, float]:
        values = self.expansion.levels(self.model) | self.problem.constraints.start
        return values | dict(zip(self.model.layout.parameters, self.expansion.theta, strict=True))

    def start(self) -> Array:
        """Return coordinates from least squares and the measurements' moments."""
        population = population_of_measurements(self.model)
        start = self.model.layout.coordinates(self.start_values(), population)
        return np.asarray(start.clip(*self.posterior.box))

    @property
    def fit(self) -> Candidate:
        """The model near its mode, on a sample of the rows if they are many."""
        if not self.found:
            self.found.append(approach(self.posterior, self.start()))
        return self.found[0]

    @property
    def fitted(self) -> bool:
        return bool(self.found)

    def on_all_rows(self) -> "Selection":
        return replace(self, found=[self.fit.on_all_rows(self.model)]) if self.fitted else self

    def varied(self, proposal: Proposal, to_beat: float = -np.inf) -> "Selection":
        """Fit the proposed model to the same rows, starting from this one's fit."""
        fit, choices = self.fit, proposal.choices
        values = fit.model.layout.natural(fit.point.coordinates)
        if proposal.expansion is None:
            priors = {**self.posterior.priors, **weight_priors(choices.smoothness)}
            model = self.problem.statement.model(choices)
            posterior = replace(self.posterior, model=model, priors=priors)
            other = replace(self, choices=choices, posterior=posterior)
        else:
            other, values = Selection.around(self.search, choices, proposal.expansion), {}
        model = other.model
        if fit.model.rows < model.rows:
            model = model.take(np.searchsorted(model.labels, fit.model.labels))
        likelihood, population = fit.marginal.likelihood, fit.point.coordinates
        population = population[fit.model.layout.population]
        if choices.scale != self.choices.scale:
            population = population_of_measurements(model)
        elif proposal.rows is not None:
            (mean, sd), likelihoods = proposal.rows
            population = population_start(model.population, mean, sd**2)
            if likelihoods:
                alone = PopulationPosterior(model.population, likelihoods)
                population = maximise(alone, population, ROUGH).coordinates
        # The last integrals are a guide to the next only while z and the curve stay as they were.
        warm = values and choices.scale == self.choices.scale
        likelihood = likelihood.like(model) if warm else Likelihood(model, likelihood.effort)
        start = model.layout.coordinates(other.start_values() | values, population)
        marginal = Marginal(replace(other.posterior, model=model), likelihood)
        return replace(other, found=[climb(marginal, start, to_beat)])

    def improved(self, proposals: Iterable[Proposal]) -> "Selection":
        """Return the first of these models that is to be preferred to this one, or else this."""
        for proposal in proposals:
            reached = self.fit.point.log_likelihood
            least = reached + min(needed_gain(proposal.cost), proposal.cost)
            try:
                other = self.varied(proposal, least)
            except FitError:
                continue  # A proposal from a degenerate start says nothing against this model.
            if proposal.cost >= 0:
                if worth_keeping(self.fit, other.fit, proposal.cost):
                    return replace(other, last_move=move(self.fit, other.fit))
            elif not worth_keeping(other.fit, self.fit, -proposal.cost):
                return other
        return self

    def resolved(self, unshown: Mapping[str, Candidate]) -> Resolved:
        """Sum up, given the fit without each scatter that the data do not show."""
        if not self.fitted:
            return Resolved(self.posterior, self.start(), choices=self.choices)
        near, effort = self.fit.point.coordinates, self.fit.marginal.likelihood.effort
        # The moves on dropping several scatters about add up.
        shift = total(
            self.model.layout.carried(fit.model.layout, fit.point.coordinates, near) - near
            for fit in unshown.values()
        )
        return Resolved(
            self.posterior, self.start(), near, effort, self.choices, tuple(unshown), shift
        )
