"""What one iteration is: an accepted quasi-Newton step, or an epoch of any other optimizer."""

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
from structpred.optim.l1 import L1State, per_leaf
from structpred.training.accumulate import Total
from structpred.training.convergence import StoppingRule
from structpred.training.data import Batch, PyTree
from structpred.training.objective import fold, l2_penalty, penalties, with_l2_gradient
from structpred.training.problem import Problem
from structpred.training.result import Status


class Iterate(NamedTuple):
    """Where an iteration ended."""

    params: PyTree
    objective: float
    is_exact: bool


Iterates = Generator[Iterate, None, Status]
_RESTARTS = 3
_UNKEPT_PROMISE = 10  # times a negligible gain


def iterate(
    problem: Problem,
    params: PyTree,
    optimizer: optax.GradientTransformation,
    state: Any,
    tolerance: float,
) -> Iterates:
    """Yields the starting point and then each iteration; returns a status if it cannot go on."""
    solver = _quasi_newton if isinstance(state, QuasiNewtonState) else _epochs
    start = problem.full_pass(params, problem.key)
    _require_finite(start, problem, params)
    stepper = _Stepper(optax.with_extra_args_support(optimizer), problem)
    return solver(problem, stepper, StoppingRule(problem, start, tolerance), params, state, start)


def with_l1(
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
        if len(jax.tree.leaves(own)) != len(jax.tree.leaves(l1)) or _is_chained(state):
            if has_l1 or any(np.any(leaf) for leaf in jax.tree.leaves(own)):
                raise ValueError(
                    "an optimizer that applies l1 cannot be chained or partitioned, which would "
                    "change the objective; combine plain optax optimizers, and fit will add l1"
                )
            return optimizer, state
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


def _is_chained(state: Any) -> bool:
    """`optax.chain` keeps its parts' states in a plain tuple."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: type(node) is tuple)
    return any(type(node) is tuple and _find(node, L1State) for node in nodes)


def _require_finite(start: Total, problem: Problem, params: PyTree) -> None:
    if start.culprit is not None:
        raise ValueError(problem.accumulate.explain(start, params, problem.data, problem.key))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(start.gradient)):
        raise ValueError(
            "the gradient at the starting parameters is not finite; "
            "do the scorer's inputs hold NaN, even as padding, or does an example of weight 0 "
            "have labels out of range?"
        )


class _Stepper:
    """One optimizer update, from the summed loss of some batches."""

    def __init__(self, optimizer: optax.GradientTransformationExtraArgs, problem: Problem) -> None:
        self.optimizer, self._problem = optimizer, problem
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

        gradient = with_l2_gradient(optax.tree.scale(scale, gradient), params, l2)
        value = scale * loss + l2_penalty(params, l2)
        updates, state = self.optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=smooth
        )
        return optax.apply_updates(params, updates), state, penalties(params, l1, l2)


def _quasi_newton(
    problem: Problem, step: _Stepper, rule: StoppingRule, params: PyTree, state: Any, total: Total
) -> Iterates:
    best, restarts = None, 0
    while True:
        trial, state, objective = step(state, params, total)
        is_flat = False
        if state.accepted and params is not best:
            best = params
            yield Iterate(params, objective, problem.key is None)
            is_flat = rule.is_flat(objective)
        if is_flat or state.optimal or state.failed:
            verdict = _verdict(rule, state)
            sizes = None if best is None else rule.way_down(best)
            if sizes is None:
                return verdict
            if (restarts := restarts + 1) > _RESTARTS:
                return Status.STALLED
            sizes = per_leaf(sizes, best)
            trial, state = best, step.optimizer.init(best)._replace(l1=state.l1, sizes=sizes)
        # The same key each time: a line search needs a fixed function.
        params, total = trial, problem.full_pass(trial, problem.key)


def _verdict(rule: StoppingRule, state: QuasiNewtonState) -> Status:
    """Why the search stands still, unless a rescaled step can still go down."""
    promise, negligible = float(state.promise), rule.negligible_gain(float(state.value))
    is_unkept = promise > _UNKEPT_PROMISE * negligible
    if state.failed:
        # Next to the optimum, rounding in long examples hides the last gains from the search.
        is_near = promise <= negligible / 30 or (rule.is_nearly_flat() and not is_unkept)
        return Status.CONVERGED if is_near and state.value < jnp.inf else Status.LINE_SEARCH_FAILED
    # At a jump in the objective the steps shrink to nothing, while the curvature promises more.
    return Status.STALLED if is_unkept and not state.optimal else Status.CONVERGED


def _epochs(
    problem: Problem, step: _Stepper, rule: StoppingRule, params: PyTree, state: Any, start: Total
) -> Iterates:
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
        objective = float(np.mean(estimates))
        yield Iterate(params, objective, False)
        if rule.is_flat(objective) and rule.way_down(params) is None:
            return Status.CONVERGED
