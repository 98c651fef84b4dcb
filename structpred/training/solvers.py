"""What one iteration is: an accepted quasi-Newton step, or an epoch of any other optimizer."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from structpred.optim import QuasiNewtonState, lbfgs, orthant_wise, owlqn
from structpred.optim import l1 as geometry
from structpred.optim.l1 import L1State
from structpred.training.accumulate import Accumulator, Total
from structpred.training.data import Batch, Dataset, PyTree
from structpred.training.objective import fold, l2_penalty
from structpred.training.result import Status


class Iterate(NamedTuple):
    """Where an iteration ended."""

    params: PyTree
    objective: float
    is_exact: bool


Iterates = Generator[Iterate, None, Status]


@dataclasses.dataclass
class Problem:
    """The objective of one call to `fit`."""

    accumulate: Accumulator
    data: Dataset
    l1: PyTree
    l2: PyTree
    key: Array | None
    passes: int = 0

    def full_pass(self, params: PyTree, key: Array | None, gradient: bool = True) -> Total:
        """The loss of all the data."""
        self.passes += 1
        return self.accumulate(params, self.data, key, gradient=gradient)

    def penalty(self, params: PyTree) -> float:
        """Both penalties."""
        return float(_penalties(params, self.l1, self.l2))


@jax.jit
def _penalties(params: PyTree, l1: PyTree, l2: PyTree) -> Array:
    return geometry.penalty(params, l1) + l2_penalty(params, l2)


def iterate(
    problem: Problem, params: PyTree, optimizer: optax.GradientTransformation | None
) -> Iterates:
    """Yields the starting point and then each iteration; returns a status if it cannot go on."""
    optimizer, state = _with_l1(optimizer, params, problem.l1)
    start = problem.full_pass(params, problem.key)
    _require_finite(start)
    stepper = _Stepper(optax.with_extra_args_support(optimizer), problem)
    if isinstance(state, QuasiNewtonState):
        return _quasi_newton(problem, stepper, params, state, start)
    return _epochs(problem, stepper, params, state, start)


def _with_l1(
    optimizer: optax.GradientTransformation | None, params: PyTree, l1: PyTree
) -> tuple[optax.GradientTransformation, Any]:
    """An optimizer that applies the L1 penalty, if there is one, and its first state."""
    has_l1 = any(np.any(leaf) for leaf in jax.tree.leaves(l1))
    if optimizer is None:
        optimizer = owlqn() if has_l1 else lbfgs()
    state = jax.jit(optimizer.init)(params)
    if not isinstance(state, QuasiNewtonState) and _find(state, QuasiNewtonState):
        raise ValueError("sp.optim.lbfgs and owlqn cannot be chained with other transformations")
    for own in _find(state, L1State):
        pairs = list(zip(jax.tree.leaves(own), jax.tree.leaves(l1), strict=True))
        if any(np.any(a) for a, _ in pairs) and any(np.any(a != b) for a, b in pairs):
            raise ValueError("the optimizer has an l1 of its own; give l1 to sp.fit instead")
    if has_l1 and not _find(state, L1State):
        if isinstance(state, QuasiNewtonState):
            return optimizer, state._replace(l1=L1State(jax.tree.map(jnp.array, l1)))
        optimizer = orthant_wise(optimizer)
        state = optimizer.init(params)
    return optimizer, jax.tree.map(
        lambda node: L1State(jax.tree.map(jnp.array, l1)) if isinstance(node, L1State) else node,
        state,
        is_leaf=lambda node: isinstance(node, L1State),
    )


def _find(state: Any, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _require_finite(start: Total) -> None:
    if start.culprit is not None:
        raise ValueError(start.culprit)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(start.gradient)):
        raise ValueError(
            "the gradient at the starting parameters is not finite; "
            "do the scorer's inputs hold NaN, even as padding?"
        )


class _Stepper:
    """One optimizer update, from the summed loss of some batches."""

    def __init__(self, optimizer: optax.GradientTransformationExtraArgs, problem: Problem) -> None:
        self._optimizer, self._problem = optimizer, problem
        self._step = jax.jit(self._update, donate_argnums=0)

    def __call__(
        self,
        state: Any,
        params: PyTree,
        total: Total,
        scale: float = 1.0,
        batches: Iterable[Batch] = (),
        key: Array | None = None,
    ) -> tuple[PyTree, Any, float]:
        """The next parameters and state, and the objective at the present ones."""
        l1, l2 = self._problem.l1, self._problem.l2
        arguments = params, total.value, total.gradient, scale, l1, l2, list(batches), key
        params, state, penalty = self._step(state, *arguments)
        return params, state, scale * total.value + float(penalty)

    def _update(
        self,
        state: Any,
        params: PyTree,
        loss: Array,
        gradient: PyTree,
        scale: Array,
        l1: PyTree,
        l2: PyTree,
        batches: list[Batch],
        key: Array | None,
    ) -> tuple[PyTree, Any, Array]:
        def smooth(params: PyTree) -> Array:
            """Traced only by optimizers that search along a line, such as optax.lbfgs."""
            block_loss = functools.partial(self._problem.accumulate.block_loss, params)
            losses = (block_loss(batch, fold(key, i))[0] for i, batch in enumerate(batches))
            return scale * sum(losses) + l2_penalty(params, l2)

        gradient = jax.tree.map(lambda g, w, s: scale * g + 2 * s * w, gradient, params, l2)
        value = scale * loss + l2_penalty(params, l2)
        updates, state = self._optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=smooth
        )
        return optax.apply_updates(params, updates), state, _penalties(params, l1, l2)


def _quasi_newton(
    problem: Problem, step: _Stepper, params: PyTree, state: QuasiNewtonState, total: Total
) -> Iterates:
    while True:
        trial, state, objective = step(state, params, total)
        if state.accepted:
            yield Iterate(params, objective, problem.key is None)
        if state.optimal or state.failed:
            return Status.CONVERGED if state.optimal else Status.LINE_SEARCH_FAILED
        # The same key each time: a line search needs a fixed function.
        params, total = trial, problem.full_pass(trial, problem.key)


def _epochs(problem: Problem, step: _Stepper, params: PyTree, state: Any, start: Total) -> Iterates:
    yield Iterate(params, start.value + problem.penalty(params), problem.key is None)
    data, steps = problem.data, itertools.count(1)
    # Donating the state needs buffers that are its own.
    state = jax.tree.map(jnp.array, state)
    seed = 0 if problem.key is None else np.asarray(jax.random.bits(problem.key, (2,))).tolist()
    rng = np.random.default_rng(seed)
    # Each minibatch stands for the whole sum.
    scale = 1.0 if data.is_one_step else float(start.blocks)
    while True:
        estimates = []
        for batches in [data] if data.is_one_step else ([b] for b in data.minibatches(rng)):
            key = fold(problem.key, next(steps))
            total = problem.accumulate(params, batches, key)
            params, state, estimate = step(state, params, total, scale, batches, key)
            if not math.isfinite(estimate):
                return Status.DIVERGED
            estimates.append(estimate)
        if not estimates:
            raise ValueError("the data could be read only once")
        problem.passes += 1
        if not math.isfinite(problem.penalty(params)):
            return Status.DIVERGED
        yield Iterate(params, float(np.mean(estimates)), False)
