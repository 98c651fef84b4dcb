"""The one training loop: iterates, watches the dev set, saves checkpoints and resumes."""

import itertools
import time
from collections.abc import Callable

import numpy as np
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from structpred.training.checkpoint import Checkpoints, Saved
from structpred.training.data import PyTree
from structpred.training.monitor import Monitor
from structpred.training.problem import Problem
from structpred.training.result import FitResult, Record, Status
from structpred.training.solvers import Solver


class Loop:
    """`watch` gives the dev value of some parameters, if there is a dev set."""

    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        monitor: Monitor,
        watch: Callable[[PyTree], float | None],
        checkpoints: Checkpoints | None,
    ) -> None:
        self._problem, self._solver, self._monitor = problem, solver, monitor
        self._watch, self._checkpoints = watch, checkpoints
        self._ended: Status | None = None  # by the solver, and not by a limit
        self._at_start: dict[str, float] = {}

    def run(self, params: PyTree, max_iterations: int, started: float, bar: tqdm) -> FitResult:
        """Trains from `params`, or from where the checkpoint left off."""
        monitor, checkpoints = self._monitor, self._checkpoints
        if checkpoints:
            self._resume(checkpoints, params, max_iterations)
            started -= monitor.history[-1].seconds if monitor.history else 0
        while not (status := monitor.status or self._ended):
            point = self._solver.advance(monitor.last if monitor.history else None)
            if isinstance(point, Status):
                self._ended = point
                continue
            measure, is_due = self._as_in_first_process(self._watch(point.params))
            number, seconds = len(monitor.history), time.perf_counter() - started
            monitor.add(
                point, Record(number, point.objective, measure, self._problem.passes, seconds)
            )
            shown = "" if measure is None else f", dev {measure:.6g}"
            bar.set_postfix_str(f"objective {point.objective:.7g}{shown}", refresh=False)
            bar.update(number - bar.n)
            if checkpoints:
                checkpoints.add_to_history(monitor.history[-1])
                if is_due:
                    self._save(checkpoints)
        if not monitor.history:
            raise ValueError("the objective at the starting parameters is not finite")
        if checkpoints:
            self._save(checkpoints)
        result = monitor.result(status, self._problem)
        if checkpoints:
            checkpoints.write_history(result.history)
        return result

    def _as_in_first_process(self, measure: float | None) -> tuple[float | None, bool]:
        """Processes must stop and save together, whatever their clocks and their rounding."""
        is_due = bool(self._checkpoints and self._checkpoints.is_due)
        first = self._problem.accumulate.devices.gather([measure or 0.0, is_due])[0].tolist()
        return None if measure is None else first[0], bool(first[1])

    def _save(self, checkpoints: Checkpoints) -> None:
        facts, trees = self._monitor.snapshot()
        if not self._ended:
            more_facts, more_trees = self._solver.snapshot()
            facts, trees = facts | more_facts, trees | more_trees
        facts |= {"ended": self._ended, "passes": self._problem.passes}
        checkpoints.save(facts | {"measurements": self._measurements()}, trees)

    def _resume(self, checkpoints: Checkpoints, params: PyTree, max_iterations: int) -> None:
        saved, monitor = checkpoints.load(), self._monitor
        self._at_start = self._measure_start(params)
        reached = len(saved.facts["history"]) if saved else 0
        self._problem.accumulate.devices.require_agreement({"workdir": str(reached)})
        if saved:
            if reached > max_iterations + 1:
                raise checkpoints.refusal("max_iterations, which it has gone past")
            self._restore(saved, params)
            measured = self._measurements()
            checkpoints.require_same(saved.facts["measurements"], measured)
            if (then := monitor.history[-1].dev) is not None:
                now = self._as_in_first_process(self._watch(monitor.last.params))[0]
                checkpoints.require_same({"dev set": then}, {"dev set": now or 0.0})
        checkpoints.write_history(monitor.history)

    def _restore(self, saved: Saved, params: PyTree) -> None:
        self._monitor.restore(saved, params)
        self._problem.passes = saved.facts["passes"]
        self._ended = saved.facts["ended"] and Status(saved.facts["ended"])
        if not self._ended:
            self._solver.restore(saved)

    def _measure_start(self, params: PyTree) -> dict[str, float]:
        problem, start = self._problem, self._solver.start
        found = {}
        if not problem.data.is_fixed:
            # Dropout would depend on the order of a stream.
            start = start if problem.key is None else problem.accumulate(params, problem.data, None)
            found["data or scorer"] = _direction(start.gradient)
        first = list(itertools.islice(problem.data, 1))
        steps = self._solver.trial_step(start, first)
        return {"data, scorer or loss": start.value, **found, "optimizer": steps}

    def _measurements(self) -> dict[str, float]:
        """Numbers that would change with the scorer, the loss or the optimizer."""
        problem, found = self._problem, dict(self._at_start)
        if problem.data.is_fixed:
            first = list(itertools.islice(problem.data, 1))
            total = problem.accumulate(self._monitor.last.params, first, problem.key)
            found["scorer or loss"] = total.value
            if not self._ended:
                found["optimizer's schedule"] = self._solver.trial_step(total, first)
        return found


def _direction(gradient: PyTree) -> float:
    """A number near 5 that moves as the gradient turns. At zeros, a loss ignores the labels."""
    flat = np.asarray(ravel_pytree(gradient)[0], np.float64)
    return 5 + float(flat @ np.cos(np.arange(len(flat)) ** 2) / (np.linalg.norm(flat) or 1))
