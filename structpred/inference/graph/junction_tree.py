"""Runs a `junction_plan`: exact inference in graphs of small width."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from structpred.inference import numerics
from structpred.inference.graph import messages
from structpred.inference.graph.factors import Factors, widen
from structpred.inference.graph.forest import Sweep
from structpred.inference.graph.junction_plan import Choices, Loop, Plan
from structpred.inference.graph.stepping import scan_in_place


def _first_labels(plan: Plan, factors: Factors) -> Array:
    """[V]: the label that the plan calls 0, which for a held variable is its only one."""
    first = jnp.argmax(factors.unary != -jnp.inf, 1).astype(jnp.int32)
    return jnp.zeros_like(first) if plan.is_held is None else first * plan.is_held


def given_tables(plan: Plan, factors: Factors) -> Array:
    """The start of the buffer."""
    first = _first_labels(plan, factors)
    tables = [jnp.zeros(1, factors.unary.dtype)]
    unary = jnp.arange(len(first))[:, None], factors.unary, jnp.ones(len(first), bool)
    for (variables, table, present), shape in zip(
        (unary, *factors.groups), plan.shapes, strict=True
    ):
        for axis, size in enumerate(shape, 1):
            table = widen(table, size, axis)
        per_part = (-1, *[1] * (table.ndim - 1))
        table = jnp.where(present.reshape(per_part), table, 0)
        for axis in range(1, table.ndim) if plan.is_held is not None else ():
            labels = lax.broadcasted_iota(jnp.int32, table.shape, axis)
            labels += first[variables[:, axis - 1]].reshape(per_part)
            table = jnp.take_along_axis(table, labels, axis, mode="clip")
        tables.append(table.reshape(-1))
    return jnp.concatenate(tables)


def eliminate(plan: Plan, given: Array, maximize: bool) -> tuple[Array, Array]:
    """The total and the buffer. Axes of `given` after the first are examples, side by side."""
    lanes = given.shape[1:]
    one_window = lax.ScatterDimensionNumbers(tuple(range(given.ndim)), (), (0,))

    # Left alone, the way back would keep each step's indices too.
    @functools.partial(
        jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("shares")
    )
    def run(buffer: Array, step: Loop) -> tuple[Array, Array]:
        labels, rows, columns = step.offsets
        cells = labels[:, :, None, None] + rows[:, None, :, None] + columns[:, None, None, :]
        first, second = (buffer.at[x.reshape(-1)].get(mode="promise_in_bounds") for x in cells)
        label = jnp.arange(labels.shape[1])[:, None]
        joint = jnp.where(label < step.labels, (first + second).reshape(len(label), -1), -jnp.inf)
        shift = numerics.peak(joint.reshape(first.shape), 0)
        joint = (joint.reshape(first.shape) - shift).reshape(joint.shape)
        summed = messages.over_labels(jnp.maximum, joint, 0) if maximize else _sum_out(joint)
        keeps = ~step.sums_out & (label < step.labels)
        for result in jnp.where(step.sums_out, summed, 0), jnp.where(keeps, joint, 0):
            # Added to zeros: the derivative of overwriting would copy the whole buffer.
            update = step.target[None], result.reshape(-1, *lanes), one_window
            buffer = lax.scatter_add(buffer, *update, mode="promise_in_bounds")
        return buffer, shift[0]

    buffer = jnp.pad(given, [(0, plan.size - len(given)), *[(0, 0)] * len(lanes)])
    total = jnp.zeros(lanes, given.dtype)
    for loop in plan.loops:
        buffer, shifts = lax.scan(run, buffer, loop)
        total += shifts.sum(0)
    return total + buffer[plan.roots].sum(0), buffer


def _weights(joint: Array) -> tuple[Array, Array, Array]:
    shift = messages.peak(joint, 0)
    weights = numerics.unfused(lambda joint, shift: jnp.exp(joint - shift), joint, shift)
    return weights, messages.over_labels(jnp.add, weights, 0), shift


@jax.custom_jvp
def _sum_out(joint: Array) -> Array:
    _, total, shift = _weights(joint)
    return numerics.log(total) + shift


@_sum_out.defjvp
def _sum_out_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights, total, shift = _weights(*primals)
    shares = checkpoint_name(weights / jnp.where(total == 0, 1, total), "shares")
    return numerics.log(total) + shift, (shares * tangents[0]).sum(0, keepdims=True)


def sweep(plan: Plan, factors: Factors, maximize: bool) -> Sweep:
    """As `forest.sweep`."""
    total, buffer = eliminate(plan, given_tables(plan, factors), maximize)
    first, labels = _first_labels(plan, factors), jnp.arange(factors.unary.shape[1])

    def trace(bias: Array) -> tuple[Array, Array]:
        def decide(y: Array, known: Array, choice: Choices) -> tuple[Array, Array]:
            own = labels - first[choice.variable]
            starts = choice.starts + (choice.strides[:, 1:] * known[1:]).sum(1)
            scores = buffer[starts[:, None] + choice.strides[:, :1] * own].sum(0)
            scores = jnp.where((own >= 0) & (own < choice.labels), scores, -jnp.inf)
            best = own[jnp.argmax(scores + bias[choice.variable])]
            return y.at[choice.variable].set(best.astype(y.dtype)), scores

        y, scores = scan_in_place(
            operator.getitem, decide, jnp.zeros_like(first), plan.choices.scope, plan.choices
        )
        return y + first, jnp.zeros_like(scores).at[plan.choices.variable].set(scores)

    return Sweep(total, plan.choices.variable, trace)
