"""Three ways to save launches on an accelerator, each beside what structpred does now."""

import functools
from pathlib import Path
from unittest import mock

import cases
import jax
import jax.numpy as jnp
import numpy as np
import optax
import own_loss_train
import report
from absl import app, flags

import structpred as sp
from structpred.inference import trellis

DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)
CHAINS = ["chain:32x64x9", "chain:32x128x45", "chain:1x10000x5", "chain:8x2000x9"]
UNROLLED, STEPS = (1, 4, 16), 20


def log_depth_total(scores: list) -> jax.Array:
    """A sketch with no masks and no guard: multiplies neighbouring tables until one is left."""
    unary, transition = scores
    tables, total = jnp.exp(unary[:, 1:, None] + transition), 0.0
    while (count := tables.shape[1]) > 1:
        pairs = jnp.matmul(tables[:, :-1:2], tables[:, 1::2], precision="highest")
        scale = jax.lax.stop_gradient(pairs.max((2, 3), keepdims=True))
        tables = jnp.concatenate([pairs / scale, tables[:, count - count % 2 :]], 1)
        total += jnp.log(scale).sum()
    return total + jnp.log((jnp.exp(unary[:, 0, :, None]) * tables[:, 0]).sum((1, 2))).sum()


def scans() -> None:
    print("Milliseconds for log Z and its gradient; ", end="")
    report.header("case", *(f"unrolled {n}" for n in UNROLLED), "log depth")
    for case in map(cases.Case, CHAINS):
        calls = []
        for steps in UNROLLED:
            jax.clear_caches()
            with mock.patch.object(trellis, "unrolled_steps", lambda steps=steps: steps):
                calls.append(cases.structpred(case, cases.GRADIENT))
        calls.append(cases.compiled(jax.value_and_grad(log_depth_total), case.scores))
        close = functools.partial(np.testing.assert_allclose, rtol=1e-2, atol=1e-2)
        for call in calls[1:]:
            jax.tree.map(close, calls[0].run(), call.run())
        report.row(case.name, *map(report.figure, report.in_turns([x.run for x in calls])))


def training() -> float:
    """The seconds in which CoNLL-2000 converges, after compiling."""
    files = (Path(DATA.value, x) for x in ("conll2000/train.txt", "crfpp/chunking/template"))
    scorer, data, optimizer = own_loss_train.prepared(*files, positions=2**19)
    settings = {"loss": own_loss_train.loss, "l2": 1}
    history = sp.fit(scorer, scorer.zeros(), data, optimizer=optimizer, **settings).history

    def on_device(params: dict, data: list) -> jax.Array:
        def step(_: int, carry: tuple) -> tuple:
            params, state = carry
            value, gradient = jax.value_and_grad(sp.objective, 1)(scorer, params, data, **settings)
            updates, state = optimizer.update(gradient, state, params, value=value)
            return optax.apply_updates(params, updates), state

        return jax.lax.fori_loop(0, STEPS, step, (params, optimizer.init(params)))[1].value

    loop = cases.compiled(on_device, scorer.zeros(), data)
    reached = min(x.objective for x in history if x.passes <= STEPS)
    np.testing.assert_allclose(loop.run(), reached, rtol=0.1)
    seconds = history[-1].seconds - history[0].seconds
    times = 1e3 * seconds / (history[-1].passes - 1), report.milliseconds(loop.run) / STEPS
    print("\nCoNLL-2000 as one block; ", end="")
    report.header("seconds after compiling", "ms a pass", "with the loop on the device")
    report.row(f"{seconds:.2f}", *map(report.figure, times))
    return seconds


def main(_: list[str]) -> None:
    scans()
    seconds, is_cpu = training(), jax.default_backend() == "cpu"
    report.check({} if is_cpu else {"CoNLL-2000 in under 1 s after compiling": seconds < 1})


if __name__ == "__main__":
    app.run(main)
