"""Sums a loss and its gradient over blocks, a few at a time, so that memory stays bounded."""

import collections
import functools
import os
from collections.abc import Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structpred.training.data import Batch, PyTree
from structpred.training.objective import Loss, Scorer, fold, weighted_loss

_MAX_THREADS = 16  # each holds a copy of the gradient
_ONLY_WHEN_TRACED = (
    "the loss needs exact inference in a graph or block with a cycle, as two edges between the "
    "same variables are, and its variables come from the data or from jax.numpy. If all examples "
    "share them, make them with NumPy; if not, use pseudolikelihood or approximate_likelihood"
)


class Total(NamedTuple):
    """The result of one pass."""

    value: float
    gradient: PyTree
    blocks: int
    culprit: tuple[int, float] | None  # the first example whose loss is not finite, and that loss


class Accumulator:
    """Evaluates blocks, compiling once for each shape.

    A recursion's steps are too small for XLA to spread over cores, so on a CPU whole blocks run
    in threads. They are dealt out in turn, which makes the sum the same on every run.
    """

    def __init__(self, scorer: Scorer, loss: Loss, matmul_precision: str | None) -> None:
        self.block_loss = functools.partial(weighted_loss, scorer, loss)
        self._matmul_precision = matmul_precision  # unless the caller has chosen one
        self._programs: dict[Any, Any] = {}
        count = _usable_cores() if jax.default_backend() == "cpu" else 1
        self._threads = [ThreadPoolExecutor(1) for _ in range(count)]

    def close(self) -> None:
        """Ends the threads."""
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)

    def __call__(
        self, params: PyTree, batches: Iterable[Batch], key: Array | None, *, gradient: bool = True
    ) -> Total:
        is_serial = len(self._threads) == 1 or (isinstance(batches, Sized) and len(batches) == 1)
        x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        sums: list[PyTree] = []  # one for each thread
        seen: dict[int, tuple] = {}
        running: collections.deque[Future] = collections.deque()

        def run(index: int, program: Any, batch: Batch, key: Array | None) -> None:
            thread = index % len(self._threads)
            with jax.enable_x64(x64):
                losses, sums[thread] = program(sums[thread], params, batch._replace(ids=None), key)
            seen[index] = losses if is_serial else np.asarray(losses), batch.weights, batch.ids

        for index, batch in enumerate(batches):
            if index < len(self._threads):
                sums.append(_zeros(params) if gradient else None)
            block_key = fold(key, index)
            job = index, self._program(params, batch, block_key, gradient), batch, block_key
            if is_serial:
                run(*job)
                continue
            running.append(self._threads[index % len(self._threads)].submit(run, *job))
            if len(running) > 3 * len(self._threads):
                running.popleft().result()
        for future in running:
            future.result()
        if not seen:
            raise ValueError("there is no data, or it could be read only once")
        value, culprit = _sum_losses(jax.device_get([seen[i] for i in range(len(seen))]))
        return Total(value, functools.reduce(_add, sums), len(seen), culprit)

    def explain(
        self, total: Total, params: PyTree, batches: Iterable[Batch], key: Array | None
    ) -> str:
        """Why a pass had a culprit. Its batch is run without `jit`, where the checks can speak."""
        assert total.culprit is not None
        example, loss = total.culprit
        found = f"example {example} has loss {loss}: "
        if not np.isnan(loss):
            return found + "the model forbids its gold output, or allows no output at all"
        gradient = total.gradient is not None  # the program that is already compiled
        for batch in batches:
            if self(params, [batch], key, gradient=gradient).culprit:
                try:
                    eager = self.block_loss(params, batch._replace(ids=None), key)[0]
                except ValueError as error:
                    return found + f"in its batch, {error}"
                if not np.isnan(eager):
                    return found + _ONLY_WHEN_TRACED
                break
        return found + "a score is NaN, or an approximate method found no allowed output"

    def _program(self, params: PyTree, batch: Batch, key: Array | None, gradient: bool) -> Any:
        """Compiled here and not in a thread, where the caller's JAX settings would not apply."""

        def evaluate(total: PyTree, params: PyTree, batch: Batch, key: Array | None) -> tuple:
            if not gradient:
                return self.block_loss(params, batch, key)[1], None
            part, losses = jax.grad(self.block_loss, has_aux=True)(params, batch, key)
            # XLA turns a scatter into zeros, added to a donated total, into a scatter in place.
            return losses, _add(total, part)

        arguments = params if gradient else None, params, batch._replace(ids=None), key
        leaves, tree = jax.tree.flatten(arguments[2:])
        signature = gradient, tree, *map(jax.typeof, leaves)
        if signature not in self._programs:
            chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
            with jax.default_matmul_precision(chosen or self._matmul_precision):
                lowered = jax.jit(evaluate, donate_argnums=0).lower(*arguments)
            self._programs[signature] = lowered.compile()
        return self._programs[signature]


@jax.jit
def _zeros(params: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, params)


@functools.partial(jax.jit, donate_argnums=0)
def _add(total: PyTree, part: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, total, part)


def _usable_cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return min(len(allowed) if allowed else os.cpu_count() or 1, _MAX_THREADS)


def _sum_losses(blocks: list[tuple]) -> tuple[float, tuple[int, float] | None]:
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
            culprit = culprit or (int(ids[broken][0]), float(losses[broken][0]))
        value += np.nan if broken.any() else float((weights * losses).sum())
    return value, culprit
