"""The stopping rule: the objective has stopped moving, and a plain step cannot move it either."""

import collections

import jax
import numpy as np

from structpred.optim import l1 as geometry
from structpred.training.accumulate import Total
from structpred.training.data import PyTree
from structpred.training.objective import l2_penalty, with_l2_gradient
from structpred.training.problem import Problem

_WINDOW = 10
_NEGLIGIBLE = 3e-4  # a gain, as a share of the objective, that does not dispute convergence


class StoppingRule:
    """Watches the objective of successive iterations."""

    def __init__(self, problem: Problem, start: Total, tolerance: float) -> None:
        self._problem, self._start, self._tolerance = problem, start, tolerance
        self.recent: collections.deque[float] = collections.deque(maxlen=_WINDOW + 1)

    def is_flat(self, objective: float) -> bool:
        """Notes an iteration, and says whether the last few have gained too little."""
        self.recent.append(objective)
        return self._has_moved_at_most(self._tolerance)

    def is_nearly_flat(self) -> bool:
        """Whether the last few iterations have gained a negligible amount."""
        return self._has_moved_at_most(_NEGLIGIBLE)

    def _has_moved_at_most(self, share: float) -> bool:
        recent = self.recent
        return len(recent) > _WINDOW and max(recent) - min(recent) <= share * abs(recent[-1])

    def negligible_gain(self, objective: float) -> float:
        """The largest that does not dispute convergence."""
        share = max(_NEGLIGIBLE, 30 * self._tolerance)
        return max(share * abs(objective), 1e-5 * abs(self._start.value))

    def way_down(self, params: PyTree, noise: float = 0.0) -> PyTree | None:
        """None if this is an optimum. Else the sizes of the parameters that their slopes suggest.

        An optimizer also stands still if parameters differ widely in scale, or while its rate is
        tiny. Then one step down the gradient, rescaled by those sizes, gains far more than the
        tolerance, and than the `noise` in the objective.
        """
        self.recent.clear()
        problem = self._problem
        here = problem.full_pass(params, None)
        # On the host: compiling this arithmetic would take longer than a small fit's passes.
        point, gradient, l1, l2 = jax.device_get((params, here.gradient, problem.l1, problem.l2))
        with np.errstate(all="ignore"):
            value = here.value + _penalty(point, l1, l2)
            wanted = max(self.negligible_gain(value), 4 * noise)
            gradient = with_l2_gradient(gradient, point, l2)
            slopes = jax.tree.map(geometry.pseudo_gradient, point, gradient, l1)
            sizes = _sizes(slopes, self._start.gradient)
            probe = _probe(point, slopes, sizes, l1, wanted)
            value -= _penalty(probe, l1, l2)
        gain = (
            value
            - problem.full_pass(jax.device_put(probe, problem.accumulate.devices.home), None).value
        )
        return sizes if gain > wanted / 2 else None


def _penalty(params: PyTree, l1: PyTree, l2: PyTree) -> float:
    return float(geometry.penalty(params, l1)) + float(l2_penalty(params, l2))


def _sizes(slopes: PyTree, first: PyTree) -> PyTree:
    """1 for the gentlest quarter of the coordinates, and less for those that have been steeper."""
    steepness = jax.tree.map(
        lambda now, then: np.maximum(np.abs(np.float32(now)), np.abs(np.float32(then))),
        slopes,
        first,
    )
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(steepness)])
    gentle = np.quantile(flat[flat > 0], 0.25, method="lower") if (flat > 0).any() else 1
    return jax.tree.map(lambda leaf: gentle / np.maximum(leaf, gentle), steepness)


def _probe(params: PyTree, slopes: PyTree, sizes: PyTree, l1: PyTree, gain: float) -> PyTree:
    """The point down the rescaled gradient that is predicted to gain that much."""
    direction = jax.tree.map(lambda slope, size: slope * size * size, slopes, sizes)
    step = gain / sum(
        jax.tree.leaves(jax.tree.map(lambda *x: np.sum(np.multiply(*x)), slopes, direction))
    )
    moved = jax.tree.map(lambda own, down: own - step * down, params, direction)
    moved = jax.tree.map(geometry.keep_orthant, moved, params, slopes, l1)
    return jax.tree.map(lambda new, old: np.asarray(new, old.dtype), moved, params)
