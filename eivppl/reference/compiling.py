"""Compiling a PyMC model for nutpie, once for all data of the same shape."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np
import nutpie
import pymc as pm
import pytensor
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import graph_replace

from eivppl.errors import InputError
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.mode import Mode
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.reference.model import build_model, pymc_model
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Stored, Workspace, pytensor_turn

type Compiled = Any

# With more true inputs than this, sampling outlasts compiling and constants are the quicker.
MOST_SWAPPED = 2000


@dataclass(frozen=True)
class _Kept:
    layout: list[Any]
    graph: list[Tensor]
    inputs: list[Tensor]
    compiled: Compiled


_kept: deque[_Kept] = deque(maxlen=32)


def nutpie_model(problem: Problem) -> Compiled:
    """Return the problem compiled with its data as constants, ready for `nutpie.sample`."""
    stored = Stored.of(posterior_mode(problem).model).coordinates
    return compile_model(pymc_model(problem), stored, fast_math=True)


def compile_model(model: pm.Model, stored: Sequence[str], fast_math: bool = False) -> Compiled:
    # With fast math, cached code rounds otherwise than fresh code, and a seed gives two results.
    with pytensor_turn(numba__fastmath=fast_math):
        return nutpie.compile_pymc_model(model, var_names=stored)


@pytensor_turn()
def compile_posterior(problem: Problem, mode: Mode) -> Compiled:
    """Compile the posterior, or put its data into an earlier model that differs in nothing else."""
    model = mode.model
    stored = Stored.of(model).all
    space = Workspace(problem, model, swappable=model.rows * len(model.inputs) <= MOST_SWAPPED)
    built = build_model(space, mode)
    if not space.swappable:
        return compile_model(built, stored)
    graph = [built.logp(), *built.replace_rvs_by_values([built[name] for name in stored])]
    inputs = [*built.value_vars, *space.shared]
    data = [variable.get_value() for variable in space.shared]
    layout = [stored, [v.type for v in inputs], [values.shape for values in data]]
    packed = np.concatenate([values.ravel() for values in data])
    for kept in _kept:
        if layout == kept.layout and equal_computations(graph, kept.graph, inputs, kept.inputs):
            # Starts need no update: they are about zero steps from the mode, whatever the data.
            return kept.compiled.with_data(packed=packed)
    with pm.Model(model=None, check_bounds=False) as compact:
        steps = [pm.Flat(v.name, shape=v.type.shape) for v in built.value_vars]
        standing_in = dict(zip(inputs, [*steps, *_unpacked(packed, data)], strict=True))
        density, *values = graph_replace(graph, standing_in, strict=False)
        pm.Potential(space.name("density"), density)
        for name, value in zip(stored, values, strict=True):
            pm.Deterministic(name, value)
    _kept.appendleft(_Kept(layout, graph, inputs, compile_model(compact, stored)))
    return _kept[0].compiled


def _unpacked(packed: Array, data: Sequence[Array]) -> Iterator[Tensor]:
    """Yield each array as a part of one shared vector.

    nutpie's compile time grows with the square of the number of shared variables.
    """
    vector = pytensor.shared(packed, name="packed", shape=packed.shape)
    start = 0
    for values in data:
        part = vector[start : start + values.size] if values.ndim else vector[start]
        yield (part.reshape(values.shape) if values.ndim > 1 else part).astype(values.dtype.name)
        start += values.size


@pytensor_turn()
def compile_extension(problem: Problem, extension: Any) -> tuple[Compiled, list[str]]:
    """Compile a user's model, or ours as their function extends it. Name the unknowns added."""
    ours, model = pymc_model(problem), posterior_mode(problem).model
    known = set(ours.named_vars)
    if not isinstance(extension, pm.Model):
        with ours:
            returned = extension(ours)
        extension = returned if isinstance(returned, pm.Model) else ours
    stored = Stored.of(model).all
    missing = [name for name in stored if name not in extension.named_vars]
    if missing or any(extension[name].type != ours[name].type for name in stored):
        raise InputError(
            "model must extend pymc_model(problem) of this same problem, and keep its variables "
            + ", ".join(missing or stored)
        )
    added = [variable.name for variable in extension.free_RVs if variable.name not in known]
    return compile_model(extension, [*stored, *added]), added


def storing_only(compiled: Compiled, names: Sequence[str]) -> Compiled:
    """Return a model whose trace holds just these variables.

    nutpie keeps every true input of every draw, warm-up included, and has no option not to.
    """
    layout = {name: rest for name, *rest in zip(*compiled.shape_info, strict=True)}
    positions = np.arange(compiled.n_expanded)
    kept = np.concatenate([positions[layout[name][0]] for name in names])
    expand, whole = compiled.compiled_expand_func, compiled.n_expanded
    size, pointer = numba.uint64, numba.types.CPointer(numba.double)

    def expand_some(dimension: Any, count: Any, point: Any, out: Any, data: Any) -> Any:
        everything = np.empty(whole)
        status = expand(dimension, np.uint64(whole), point, everything.ctypes, data)
        numba.carray(out, (count,))[:] = everything[kept]
        return status

    signature = numba.int64(size, size, pointer, pointer, numba.types.voidptr)
    expand = expand.ctypes
    return replace(
        compiled,
        compiled_expand_func=numba.cfunc(signature)(expand_some),
        expand_func=compiled,  # Keeps alive the machine code that `expand_some` calls.
        n_expanded=len(kept),
        shape_info=(list(names), None, [layout[name][1] for name in names]),
    )
