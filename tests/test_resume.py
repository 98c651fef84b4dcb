"""Checkpoints, and programs that fits share."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import structpred as sp
from structpred.training import checkpoint

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 12)).astype(np.float32) * np.geomspace(0.1, 3, 12, dtype=np.float32)
Y = X @ RNG.normal(size=12).astype(np.float32) + RNG.normal(size=40).astype(np.float32)
START = np.zeros(12, np.float32)


def linear(w, x, key=None):
    return x @ w if key is None else (x * jax.random.bernoulli(key, 0.9, x.shape)) @ w


def squared(prediction, y):
    return (prediction - y) ** 2


class Killed(BaseException):
    pass


def dev_error(w):
    return float(np.abs(X[:5] @ w - Y[:5]).sum())


def killed_at(calls):
    left = iter(range(calls))

    def dev(w):
        if next(left, None) is None:
            raise Killed
        return dev_error(w)

    return dev


@pytest.fixture(autouse=True)
def save_at_each_iteration(monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 0)


def fit(scorer=linear, params=START, data=(X, Y), **options):
    usual = {"loss": squared, "l2": 0.1, "dev": dev_error, "patience": None}
    return sp.fit(scorer, params, data, **usual | options)


def timeless(history):
    return [record._replace(seconds=0) for record in history]


NOISY_ADAM = optax.chain(optax.add_noise(0.1, 0.5, jax.random.key(1)), optax.adam(0.1))
MINIBATCHES = {"batch_size": 16, "key": jax.random.key(3), "max_iterations": 12}


@pytest.mark.parametrize(
    "options",
    [{"l1": 3.0}, {"patience": 8}, {"optimizer": NOISY_ADAM, **MINIBATCHES}],
    ids=["owlqn", "early stopping", "dropout"],
)
def test_a_killed_fit_ends_at_the_same_result(options, tmp_path):
    whole = fit(**options)
    for calls in 3, 4:
        with pytest.raises(Killed):
            fit(**options, workdir=tmp_path, dev=killed_at(calls))
    lines = tmp_path / "history.jsonl"
    assert len(lines.read_text().splitlines()) == 6 < whole.iterations
    for dev in dev_error, killed_at(1):  # the second finds it finished
        resumed = fit(**options, workdir=tmp_path, dev=dev)
        assert np.array_equal(resumed.params, whole.params) and resumed.status == whole.status
        assert timeless(resumed.history) == timeless(whole.history)
    logged = [json.loads(line)["objective"] for line in lines.read_text().splitlines()]
    assert logged == [record.objective for record in whole.history]


def test_a_rescaled_search_resumes(tmp_path):
    data = X * np.float32([1e6] + [1] * 11), Y
    whole = fit(data=data)
    with pytest.raises(Killed):
        fit(data=data, workdir=tmp_path, dev=killed_at(whole.iterations - 1))
    assert checkpoint.Checkpoints(tmp_path, {}, False).load().facts["count"]
    assert np.array_equal(fit(data=data, workdir=tmp_path).params, whole.params)


def test_a_checkpoint_of_another_problem_is_refused(tmp_path):
    usual = {"optimizer": optax.sgd(1e-3), "max_iterations": 3, "workdir": tmp_path}
    fit(**usual)
    stored = (tmp_path / "checkpoint.safetensors").read_bytes()
    for cause, change in [
        ("l1 or l2", {"l2": 0.2}),
        ("data", {"data": (X, np.append(Y[:-1], Y[-1] + 1e-3))}),
        ("starting parameters", {"params": START + 1}),
        ("optimizer", {"optimizer": optax.sgd(2e-3)}),
        ("optimizer", {"optimizer": None}),
        ("scorer or loss", {"scorer": lambda w, x: jnp.tanh(x @ w)}),  # the same at the start
        ("optimizer", {"optimizer": optax.sgd(optax.linear_schedule(1e-3, 1, 9, 3))}),
        ("dev set", {"dev": lambda w: 0.0}),
        ("max_iterations", {"max_iterations": 2}),
    ]:
        with pytest.raises(ValueError, match=f"differs in its {cause}"):
            fit(**usual | change)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == stored
    longer = usual | {"max_iterations": 5}
    assert np.array_equal(fit(**longer).params, fit(**longer | {"workdir": None}).params)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda rate: optax.sgd(1e9 * rate),  # diverges
        optax.inject_hyperparams(optax.sgd),
        lambda rate: optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, 2, 4)),
    ],
)
def test_another_rate_is_refused_after_the_end_too(optimizer, tmp_path):
    fit(optimizer=optimizer(1e-3), max_iterations=4, workdir=tmp_path, dev=None)
    with pytest.raises(ValueError, match="differs in its optimizer"):
        fit(optimizer=optimizer(1e-12), max_iterations=4, workdir=tmp_path, dev=None)


def test_a_stream_may_shuffle_itself_but_not_change(tmp_path):
    class Stream:
        def __init__(self, y):
            self.y = y

        def __iter__(self):
            return ((X[rows], self.y[rows]) for rows in RNG.permutation(40).reshape(2, 20))

    usual = {"optimizer": optax.sgd(1e-3), "key": jax.random.key(0), "workdir": tmp_path}
    for epochs in 1, 2:
        assert fit(data=Stream(Y), max_iterations=epochs, **usual).iterations == epochs
    with pytest.raises(ValueError, match="differs in its data"):
        fit(data=Stream(-Y), max_iterations=2, **usual)


def test_fit_runs_without_jit_and_with_references():
    expected, gain = fit(max_iterations=2).objective, jax.new_ref(1.0)
    assert fit(lambda w, x: gain[...] * x @ w, max_iterations=2).objective == pytest.approx(
        expected
    )
    with jax.disable_jit():
        found = fit(lambda w, x: np.asarray(x) @ w, optimizer=optax.sgd(1e-3), max_iterations=1)
    assert found.objective < found.history[0].objective


def test_fits_that_differ_in_numbers_share_their_compiles(compiles):
    def trial(config):
        result = sp.fit(lambda w, x: x @ w, START, (X, Y), loss=squared, **config)
        return {"objective": result.objective}

    sp.sweep(trial, {"l1": 1.0, "l2": 1.0}, progress=False)
    compiles.clear()
    report = sp.sweep(trial, {"l1": [0.5, 2.0], "l2": [0.0, 3.0]}, progress=False)
    assert not compiles and len({each.metrics["objective"] for each in report.trials}) == 4


@pytest.mark.parametrize("through", ["constant", "callback", "unused argument"])
def test_a_shared_program_is_never_stale(through):
    def loss_at(shift):
        def scorer(w, x):
            if through == "unused argument":
                return x[shift] @ w
            offset = np.full(40, shift, np.float32)
            if through == "callback":
                offset = jax.pure_callback(lambda: np.full(40, shift, np.float32), offset)
            return x[0] @ w + offset

        data = sp.Batch((X, 2 * X), Y)
        return sp.fit(scorer, START + 1, data, loss=squared, max_iterations=0).objective

    for shift in 0, 1:
        scores = X.sum(1) * (1 + shift) if through == "unused argument" else X.sum(1) + shift
        assert loss_at(shift) == pytest.approx(((scores - Y) ** 2).sum(), rel=1e-5)
