"""The M-step: fit the regressor to the drawn inputs, then the noise levels and the population."""

from copy import deepcopy
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from eivppl.errors import FitError, InputError
from eivppl.methods.learner.curve import Regressor, Regressors
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import HalfNormal
from eivppl.model.parameters.valley import Valley
from eivppl.model.population.start import population_of_measurements
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.sem.blocks import Block
from eivppl.sem.maximise import maximise_rest
from eivppl.sem.samplers.target import Target
from eivppl.sem.steps import Reached, level_step


class Trainer:
    """Copies of a regressor, one for each chain and fold, refitted at every iteration.

    With several folds, a row's input is drawn under the copy that was not trained on that row.
    """

    def __init__(
        self,
        regressor: Regressor,
        problem: Problem,
        model: Model,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        chains, self.fold_count = shape
        self.problem, self.model, (self.output,) = problem, model, model.outputs.channels
        self.members = [
            [_seeded_copy(regressor, rng) for _ in range(self.fold_count)] for _ in range(chains)
        ]
        # Dealt out in order of the first input, so that every fold covers its whole range.
        order = np.lexsort([self.output.observed, model.curve.centres[0]])
        self.folds = order.argsort() % self.fold_count
        self.weights = _row_weights(regressor, np.broadcast_to(self.output.sd, model.rows))
        self.steps = [float(np.mean(_noise(problem, name))) for name in problem.curve.inputs]
        priors = {self.output.level: HalfNormal(2 * self.output.spread)}
        stated = {
            name: prior for name, prior in priors.items() if name
        } | problem.constraints.priors
        self.posterior = Posterior(
            model, stated, problem.constraints.bounds, Valley(model, np.zeros(1), np.eye(1))
        )

    def first_target(self, draws: int) -> Target:
        """Fit to the measured inputs."""
        model, chains = self.model, len(self.members)
        z = np.zeros((len(model.inputs), chains, 1, model.rows))
        fitted = self._refit(z)
        levels = model.input_levels
        if self.output.level:
            f = fitted.curve.value(z[:, :1], np.zeros(1))
            residual = np.sqrt(np.mean(((self.output.observed - f) / self.output.sd) ** 2))
            levels[self.output.level] = max(residual, 1e-3 * self.output.spread)
        population = population_of_measurements(model)
        first = model.layout.coordinates(levels | {"chain": 0.0}, population)
        coordinates = np.repeat(first[:, None, None, None], chains, axis=1)
        coordinates[model.layout.index["chain"], :, 0, 0] = np.arange(chains)
        return Target(fitted.at(coordinates), (chains, draws, model.rows))

    def maximise(self, blocks: list[Block]) -> list[Block]:
        """Return the one block of all rows after an M-step on its draws."""
        (block,) = blocks
        new = self._refit(block.z).at(block.conditional.coordinates.copy())
        terms = new.terms(block.z)
        if not np.isfinite(terms.f).all():
            raise FitError("the regressor predicts a value that is not finite")
        reached = [Reached(new, terms)]
        levels = level_step(self.posterior, blocks, reached)
        return maximise_rest(self.posterior, blocks, reached, levels)

    def _refit(self, z: Array) -> Model:
        latent, draws = self.model.curve, z.shape[2]
        *columns, _ = np.broadcast_arrays(*latent.inputs(z), np.empty(z.shape[1:]))
        # Earlier copies may be kept in the result, and a warm start goes on from where they were.
        self.members = deepcopy(self.members)
        for points, members in zip(np.stack(columns, axis=-1), self.members, strict=True):
            for fold, regressor in enumerate(members):
                rows = (self.folds != fold) | (self.fold_count == 1)
                weights = {key: np.tile(value[rows], draws) for key, value in self.weights.items()}
                y = np.tile(self.output.observed[rows], draws)
                regressor.fit(points[:, rows].reshape(len(y), -1), y, **weights)
        stated = self.problem.curve
        curve = Regressors(stated.label, stated.inputs, self.output.name, self.members, self.steps)
        latent = replace(latent, curve=curve, centres=(*latent.centres, self.folds))
        return replace(self.model, curve=latent)


def _noise(problem: Problem, name: str) -> Any:
    """Return the size of one unit of z in an input's own units, or 0 if it is exact."""
    if name not in problem.noisy_inputs:
        return 0.0
    latent, position = problem.model.curve, problem.noisy_inputs.index(name)
    return latent.scales[position] * (problem.columns[name] if latent.log_inputs[position] else 1)


def _row_weights(regressor: Regressor, sds: Array) -> dict[str, Array]:
    """Return the keywords of `fit` that weight the rows, if their noise differs."""
    if not np.ptp(sds):
        return {}
    # A scikit-learn pipeline hands "step__keyword" on to that step.
    prefix, last = "", regressor
    while steps := getattr(last, "steps", None):
        prefix, last = f"{prefix}{steps[-1][0]}__", steps[-1][1]
    if "sample_weight" not in signature(last.fit).parameters:
        raise InputError(
            f"sy differs between rows, but {type(last).__name__}.fit takes no sample_weight. "
            "Give one sy for all rows, or use a regressor that does."
        )
    return {f"{prefix}sample_weight": sds**-2 / np.mean(sds**-2)}


def _seeded_copy(regressor: Any, rng: np.random.Generator) -> Regressor:
    """Copy a regressor, and seed it where it is not, so that one seed gives one result."""
    copy = deepcopy(regressor)
    for name, value in copy.get_params().items() if hasattr(copy, "get_params") else ():
        if name.endswith("random_state") and value is None:
            copy.set_params(**{name: int(rng.integers(2**31))})
    seeded: Regressor = copy
    return seeded
