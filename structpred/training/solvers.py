"""What one iteration is: an accepted quasi-Newton step, or an epoch of any other optimizer."""

import abc
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from structpred.optim import QuasiNewtonState
from structpred.optim.l1 import per_leaf
from structpred.training.accumulate import Total
from structpred.training.checkpoint import Saved
from structpred.training.convergence import StoppingRule
from structpred.training.data import Batch, PyTree
from structpred.training.objective import fold
from structpred.training.problem import Problem
from structpred.training.result import Status
from structpred.training.stepper import Stepper

_RESTARTS = 3
_UNKEPT_PROMISE = 10  # times a negligible gain


class Iterate(NamedTuple):
    """Where an iteration ended."""

    params: PyTree
    objective: float
    is_exact: bool


class Solver(abc.ABC):
    """Goes from iteration to iteration, and can be saved and restored between any two."""

    def __init__(
        self,
        problem: Problem,
        params: PyTree,
        optimizer: optax.GradientTransformation,
        state: Any,
        tolerance: float,
    ) -> None:
        self._problem, self._step = problem, Stepper(optimizer, problem)
        if isinstance(state, QuasiNewtonState):
            self._step.prepare(state, params)
        self.start = problem.full_pass(params, problem.key)
        _require_finite(self.start, problem, params)
        self._rule = StoppingRule(problem, self.start, tolerance)
        self._params, self._state = params, state
        self._count = 0  # of restarts, or of steps

    @abc.abstractmethod
    def advance(self, last: Iterate | None) -> Iterate | Status:
        """The starting point, or the iteration after `last`; or else why there is none."""

    def snapshot(self) -> tuple[dict[str, Any], dict[str, PyTree]]:
        """The facts and the arrays that `restore` needs."""
        facts = {"recent": list(self._rule.recent), "count": self._count}
        return facts, {"next": self._params, "state": self._state}

    def restore(self, saved: Saved) -> None:
        """Goes on from a snapshot."""
        self._rule.recent.extend(saved.facts["recent"])
        self._count = saved.facts["count"]
        self._params = saved.tree("next", self._params)
        self._state = saved.tree("state", self._state)

    def trial_step(self, total: Total, batches: list[Batch]) -> float:
        """How far some steps from here would go, which shows settings that no state holds."""
        return 0.0


def solver_for(state: Any) -> type[Solver]:
    """For an optimizer's state."""
    return _QuasiNewton if isinstance(state, QuasiNewtonState) else _Epochs


def _require_finite(start: Total, problem: Problem, params: PyTree) -> None:
    if start.culprit is not None:
        raise ValueError(problem.accumulate.explain(start, params, problem.data, problem.key))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(start.gradient)):
        raise ValueError(
            "the gradient at the starting parameters is not finite; "
            "do the scorer's inputs hold NaN, even as padding, or does an example of weight 0 "
            "have labels out of range?"
        )


class _QuasiNewton(Solver):
    def advance(self, last: Iterate | None) -> Iterate | Status:
        problem, rule = self._problem, self._rule
        is_flat = last is not None and rule.is_flat(self._denoised(last.objective))
        for attempt in itertools.count():
            state, restarts = self._state, self._count
            if is_flat or state.optimal or state.failed:
                verdict = _verdict(rule, state)
                if (
                    last is None
                    or (sizes := rule.way_down(last.params, float(state.noise))) is None
                ):
                    return verdict
                if restarts == _RESTARTS:
                    return Status.STALLED
                self._restart(last.params, sizes)
            params, is_flat, is_first = self._params, False, last is None and not attempt
            # The same key each time: a line search needs a fixed function.
            total = self.start if is_first else problem.full_pass(params, problem.key)
            self._params, self._state, objective = self._step(self._state, params, total)
            if self._state.accepted and self._count == restarts:
                break
        return Iterate(params, objective, problem.key is None)

    def _denoised(self, objective: float) -> float:
        recent, state = self._rule.recent, self._state
        return recent[-1] + float(state.change) if recent and state.noise else objective

    def _restart(self, params: PyTree, sizes: PyTree) -> None:
        fresh = self._step.optimizer.init(params)
        self._state = fresh._replace(l1=self._state.l1, sizes=per_leaf(sizes, params))
        self._params, self._count = params, self._count + 1

    def restore(self, saved: Saved) -> None:
        if saved.facts["count"]:
            self._state = self._state._replace(sizes=self._params)
        super().restore(saved)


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


class _Epochs(Solver):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        key = self._problem.key
        seed = 0 if key is None else np.asarray(jax.random.bits(key, (2,))).tolist()
        self._rng = np.random.default_rng(seed)
        self._state = _own_buffers(self._state)

    def advance(self, last: Iterate | None) -> Iterate | Status:
        problem, data, rule = self._problem, self._problem.data, self._rule
        if last is None:
            objective = self.start.value + problem.penalty(self._params)
            return Iterate(self._params, objective, problem.key is None)
        if self._count and rule.is_flat(last.objective) and rule.way_down(last.params) is None:
            return Status.CONVERGED
        steps: Iterable[Iterable[Batch]] = data.minibatches(self._rng)
        # Each minibatch stands for the whole sum.
        scale = float(-(-self.start.blocks // len(problem.accumulate.devices)))
        if data.is_one_step:
            steps, scale = [data], 1.0
        estimates = []
        for batches in steps:
            self._count += 1
            key = fold(problem.key, self._count)
            total = problem.accumulate(self._params, batches, key)
            self._params, self._state, estimate = self._step(
                self._state, self._params, total, scale, batches, key
            )
            if not math.isfinite(estimate):
                return Status.DIVERGED
            estimates.append(estimate)
        if not estimates:
            raise ValueError("the data could be read only once")
        problem.passes += 1
        if not math.isfinite(problem.penalty(self._params)):
            return Status.DIVERGED
        return Iterate(self._params, float(np.mean(estimates)), False)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, PyTree]]:
        facts, trees = super().snapshot()
        return facts | {"rng": self._rng.bit_generator.state}, trees

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        self._rng.bit_generator.state = saved.facts["rng"]

    def trial_step(self, total: Total, batches: list[Batch]) -> float:
        moved, state, key = self._params, _own_buffers(self._state), self._problem.key
        for _ in range(3):  # a warm-up starts at rate 0
            moved, state, _ = self._step(state, moved, total, 1.0, batches, key)
        return float(_distance(moved, self._params))


def _own_buffers(state: Any) -> Any:
    """A step overwrites the state that it is given."""
    return jax.tree.map(jnp.array, state)


@jax.jit
def _distance(first: PyTree, second: PyTree) -> Any:
    return optax.tree.norm(optax.tree.sub(first, second))
