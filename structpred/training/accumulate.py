"""Sums a loss and its gradient over blocks, a few at a time, so that memory stays bounded."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structpred.training.data import Batch, PyTree
from structpred.training.objective import Loss, Scorer, fold, weighted_loss

_MAX_THREADS = 16


class Total(NamedTuple):
    """The result of one pass."""

    value: float
    gradient: PyTree
    blocks: int
    culprit: str | None  # describes the first example whose loss is not finite


class Accumulator:
    """Evaluates blocks, compiling once for each shape.

    A recursion's steps are too small for XLA to spread over cores, so on a CPU whole blocks run
    in threads. They are added up in order: the result does not depend on the number of threads.
    """

    def __init__(self, scorer: Scorer, loss: Loss) -> None:
        self.block_loss = functools.partial(weighted_loss, scorer, loss)
        self._programs: dict[Any, Any] = {}
        self._threads = _usable_cores() if jax.default_backend() == "cpu" else 1
        self._pool = ThreadPoolExecutor(self._threads)

    def close(self) -> None:
        """Ends the threads."""
        self._pool.shutdown(cancel_futures=True)

    def __call__(
        self, params: PyTree, batches: Iterable[Batch], key: Array | None, *, gradient: bool = True
    ) -> Total:
        summed, seen = None, []
        jobs = (
            self._job(params, batch, fold(key, index), gradient)
            for index, batch in enumerate(batches)
        )
        for batch, losses, part in self._in_order(jobs):
            summed = part if summed is None or not gradient else _add(summed, part)
            seen.append((losses, batch.weights, batch.ids))
        if not seen:
            raise ValueError("there is no data, or it could be read only once")
        value, culprit = _sum_losses(jax.device_get(seen))
        return Total(value, summed, len(seen), culprit)

    def _job(
        self, params: PyTree, batch: Batch, key: Array | None, gradient: bool
    ) -> Callable[[], tuple]:
        # Compiled here and not in a thread, where the caller's JAX settings would not apply.
        arguments = params, batch._replace(ids=None), key
        leaves, tree = jax.tree.flatten(arguments)
        signature = gradient, tree, *map(jax.typeof, leaves)
        if signature not in self._programs:
            self._programs[signature] = self._compile(arguments, gradient)
        program, x64 = self._programs[signature], jax.config.jax_enable_x64  # type: ignore[attr-defined]

        def run() -> tuple:
            with jax.enable_x64(x64):
                return batch, *program(*arguments)

        return run

    def _compile(self, arguments: tuple, with_gradient: bool) -> Any:
        def evaluate(params: PyTree, batch: Batch, key: Array | None) -> tuple[Array, PyTree]:
            if not with_gradient:
                return self.block_loss(params, batch, key)[1], None
            gradient, losses = jax.grad(self.block_loss, has_aux=True)(params, batch, key)
            return losses, gradient

        return jax.jit(evaluate).lower(*arguments).compile()

    def _in_order(self, jobs: Iterator[Callable[[], tuple]]) -> Iterator[tuple]:
        head = list(itertools.islice(jobs, 2))
        if len(head) < 2 or self._threads == 1:
            yield from (job() for job in itertools.chain(head, jobs))
            return
        running: collections.deque[Future] = collections.deque()
        for job in itertools.chain(head, jobs):
            running.append(self._pool.submit(_finish, job))
            if len(running) >= 2 * self._threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _finish(job: Callable[[], tuple]) -> tuple:
    result = job()
    result[1].block_until_ready()
    return result


@functools.partial(jax.jit, donate_argnums=0)
def _add(total: PyTree, part: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, total, part)


def _usable_cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return min(len(allowed) if allowed else os.cpu_count() or 1, _MAX_THREADS)


def _sum_losses(blocks: list[tuple]) -> tuple[float, str | None]:
    """In float64, since a float32 sum would hide the differences that a line search needs."""
    value, culprit, before = 0.0, None, 0
    for losses, weights, ids in blocks:
        losses = np.asarray(losses, np.float64).reshape(-1)
        weights = np.ones(len(losses)) if weights is None else np.ravel(weights).astype(np.float64)
        ids = before + np.arange(len(losses)) if ids is None else np.ravel(ids)
        before += len(losses)
        invalid = ~(weights >= 0) | np.isinf(weights)
        if invalid.any():
            raise ValueError(
                f"example {ids[invalid][0]} has weight {weights[invalid][0]}; "
                "weights must be finite and not negative"
            )
        losses = np.where(weights > 0, losses, 0)
        broken = ~np.isfinite(losses)
        if broken.any():
            culprit = culprit or _describe(ids[broken][0], losses[broken][0])
        value += np.nan if broken.any() else float((weights * losses).sum())
    return value, culprit


def _describe(example: int, loss: float) -> str:
    cause = "the model forbids its gold output, or allows no output at all"
    if np.isnan(loss):
        cause = "a score is NaN, or a label is out of range, or UNKNOWN where the loss refuses that"
    return f"example {example} has loss {loss}: {cause}"
