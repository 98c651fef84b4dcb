"""Every query, loss and gradient of Chain against enumeration, in every way to state one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from enumeration import Enumerated, logsumexp
from hypothesis import given
from hypothesis import strategies as st

import structpred as sp

B, T, L = 3, 4, 3
TABLES = {
    "shared": (L, L),
    "per_position": (B, T - 1, L, L),
    "per_example": (B, 1, L, L),
    "per_step": (1, T - 1, L, L),
}
FORMS = [
    ("shared", "lengths"),
    ("per_position", "holes"),
    ("per_example", "lengths"),
    ("per_step", "holes"),
    ("shared", "packed"),
]
every_form = pytest.mark.parametrize("form", FORMS, ids="-".join)


def forms_in(float32, float64):
    cases = [(form, "float32") for form in float32] + [(form, "float64") for form in float64]
    names = ["-".join([*form, dtype]) for form, dtype in cases]
    return pytest.mark.parametrize(("form", "dtype"), cases, ids=names, indirect=["dtype"])


every_form_and_precision = forms_in(FORMS, FORMS[:2])
seeds = st.integers(0, 2**32 - 1)
# Scale 60 takes float32 off the fast path, and 400 float64.
scales = st.sampled_from([1.0, 8.0, 60.0, 400.0])
forbidden_shares = st.sampled_from([0.0, 0.15, 0.5])


class Scores(NamedTuple):
    unary: np.ndarray
    transition: np.ndarray
    start: np.ndarray
    end: np.ndarray


class Case:
    """Random scores with NaN in the padding, stated as a Chain and as oracles."""

    def __init__(self, form, dtype, seed, scale, forbidden):
        (self.tables, self.padding), self.dtype, self.scale = form, dtype, scale
        self.rng = np.random.default_rng(seed)
        self.mask = self.rng.random((B, T)) < 0.75
        if self.padding != "holes":
            self.mask = np.sort(self.mask)[:, ::-1]
        self.scores = self.draw(forbidden)
        self.y = np.where(self.mask, self.rng.integers(L, size=(B, T)), -100)
        self.oracles = self.enumerate(self.scores)

    def draw(self, forbidden):
        edge = (L,) if self.padding == "packed" else (B, L)
        scores = Scores(
            *(
                np.where(
                    self.rng.random(shape) < forbidden,
                    -np.inf,
                    self.scale * self.rng.normal(size=shape),
                ).astype(self.dtype)
                for shape in ((B, T, L), TABLES[self.tables], edge, edge)
            )
        )
        scores.unary[~self.mask] = np.nan
        if self.tables == "per_position":
            linked = self.mask & (self.mask.cumsum(1) > 1)
            scores.transition[~linked[:, 1:]] = np.nan
        return scores

    def enumerate(self, scores):
        tables = np.broadcast_to(scores.transition, (B, T - 1, L, L))
        starts, ends = (np.broadcast_to(x, (B, L)) for x in scores[2:])
        rows = zip(scores.unary, tables, self.mask, starts, ends, strict=True)
        return [Enumerated(*row) for row in rows]

    def run(self, query, *scores, y=None):
        """`query(*chains, labels)` under jit."""
        labels = self.y if y is None else y
        return _run(query, self.padding, scores or (self.scores,), self.mask, labels)

    def check(self, actual, expected):
        atol = 30 * np.finfo(self.dtype).eps * max(self.scale, 4)
        expected = [expected(oracle, y) for oracle, y in zip(self.oracles, self.y, strict=True)]
        assert actual.dtype == self.dtype
        actual = np.reshape(actual, np.shape(expected))
        np.testing.assert_allclose(actual, expected, rtol=atol / self.scale, atol=atol)
        assert not np.isnan(actual).any()


def _chain(padding, scores, mask):
    unary, transition, start, end = scores
    if padding == "packed":
        ids = jnp.where(mask, jnp.arange(B)[:, None], -1).reshape(1, -1)
        options = {"packing": sp.Packing(ids, B)}
        unary = unary.reshape(1, -1, L)
    else:
        options = {"mask": mask} if padding == "holes" else {"lengths": mask.sum(1)}
    return sp.Chain(unary, transition, start=start, end=end, **options)


@jax.jit(static_argnums=(0, 1))
def _run(query, padding, scores, mask, y):
    chains = [_chain(padding, each, mask) for each in scores]
    return query(*chains, y.reshape(chains[0].mask.shape))


def _sums(d, y):
    return {
        "log_z": d.log_partition(),
        "score": d.score(y),
        "log_prob": d.log_prob(y),
        "marginals": d.marginals(),
        "parts": d.part_marginals(),
        "entropy": d.entropy(),
        "charts": jnp.stack([d.forward().reshape(B, T, L), d.backward().reshape(B, T, L)], 1),
    }


@every_form_and_precision
@given(seeds, scales, forbidden_shares)
def test_sums(form, dtype, seed, scale, forbidden):
    case = Case(form, dtype, seed, scale, forbidden)
    got = case.run(_sums)
    case.check(got["log_z"], lambda o, y: o.log_z)
    case.check(got["score"], lambda o, y: o.score(y))
    case.check(got["log_prob"], lambda o, y: o.log_probs[o.agreeing(y)][0])
    case.check(got["marginals"], lambda o, y: o.marginals())
    case.check(got["entropy"], lambda o, y: o.entropy())
    case.check(got["charts"], lambda o, y: o.charts())
    parts = got["parts"]
    if case.padding == "packed":
        parts = np.insert(parts[0], 0, 0, axis=0).reshape(B, T, L, L)[:, 1:]
    case.check(parts, lambda o, y: o.part_marginals())
    impossible = [o.marginals() == 0 for o in case.oracles]
    if scale == 1:
        assert not got["marginals"].reshape(B, T, L)[np.array(impossible)].any()


def _kl(p, q, y):
    return p.kl(q)


@every_form_and_precision
@given(seeds, scales, forbidden_shares, st.sampled_from([0.0, 0.05]))
def test_kl(form, dtype, seed, scale, forbidden, other_forbidden):
    case = Case(form, dtype, seed, scale, forbidden)
    other = case.draw(other_forbidden)
    expected = [p.kl(q) for p, q in zip(case.oracles, case.enumerate(other), strict=True)]
    tolerance = 100 * np.finfo(dtype).eps * scale
    got = case.run(_kl, case.scores, other)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


K = 5


def _outputs(d, y):
    outputs, scores = d.top_k(K)
    return d.argmax().reshape(B, T), outputs.reshape(K, B, T), scores, d.score(outputs)


@every_form_and_precision
@given(seeds, scales, forbidden_shares)
def test_argmax_and_top_k(form, dtype, seed, scale, forbidden):
    case = Case(form, dtype, seed, scale, forbidden)
    best, outputs, scores, rescored = case.run(_outputs)
    case.check(scores.T, lambda o, y: np.sort(np.append(o.scores, [-np.inf] * K))[::-1][:K])
    for b, oracle in enumerate(case.oracles):
        order = np.argsort(-oracle.scores)[:K]
        order = order[oracle.scores[order] > -np.inf]
        expected = np.full((K, T), sp.ABSENT)
        expected[: len(order)] = oracle.outputs[order]
        np.testing.assert_array_equal(outputs[:, b], expected)
        np.testing.assert_array_equal(best[b], expected[0])
        if oracle.positions:
            np.testing.assert_allclose(rescored[:, b], scores[:, b], atol=1e-5 * scale)


DRAWS = 4000


def _samples(d, y):
    return d.sample(jax.random.key(0), (DRAWS,)).reshape(DRAWS, B, T)


@every_form
@given(seeds, st.sampled_from([0.7, 60.0]), forbidden_shares)
def test_samples(form, seed, scale, forbidden):
    case = Case(form, np.float32, seed, scale, forbidden)
    samples = np.asarray(case.run(_samples))
    for b, oracle in enumerate(case.oracles):
        if not oracle.possible:
            assert (samples[:, b] == sp.ABSENT).all()
            continue
        counts = (samples[:, b, None] == oracle.outputs).all(-1).sum(0)
        assert counts[oracle.scores > -np.inf].sum() == DRAWS
        spread = np.sqrt(DRAWS * oracle.probs * (1 - oracle.probs).clip(0))
        assert (abs(counts - DRAWS * oracle.probs) <= 5 * spread + 3).all()


BLOCKS = [[0, 1], [1, 3], [2]]


def _losses(d, y):
    values = {name: getattr(sp.losses, name)(d, y) for name in sp.losses.__all__}
    if d.packing is None:
        values["blocks"] = sp.losses.pseudolikelihood(d, y, BLOCKS)
    local = d.locally_normalized()
    return values | {"twice": sp.losses.memm(local, y), "memm_z": local.log_partition()}


def _excess(rival):
    """A loss that is a function of all scores and their Hamming costs, less the gold score."""

    def loss(o, y):
        cost = ((o.outputs != y) & (o.outputs >= 0)).sum(-1)
        return np.inf if o.score(y) == -np.inf else rival(o.scores, cost) - o.score(y)

    return loss


EXPECTED = {
    "conditional_likelihood": _excess(lambda scores, cost: logsumexp(scores)),
    "perceptron": _excess(lambda scores, cost: scores.max()),
    "hinge": _excess(lambda scores, cost: (scores + cost).max()),
    "softmax_margin": _excess(lambda scores, cost: logsumexp(scores + cost)),
    "memm": lambda o, y: -o.memm_log_prob(y),
    "twice": lambda o, y: -o.memm_log_prob(y),
    "memm_z": lambda o, y: logsumexp([o.memm_log_prob(output) for output in o.outputs]),
    "pseudolikelihood": lambda o, y: o.block_loss(y, [[t] for t in range(T)]),
    "blocks": lambda o, y: o.block_loss(y, BLOCKS),
}


@every_form_and_precision
@given(seeds, scales, st.sampled_from([0.0, 0.1, 0.4]))
def test_losses(form, dtype, seed, scale, forbidden):
    case = Case(form, dtype, seed, scale, forbidden)
    for name, value in case.run(_losses).items():
        case.check(value, EXPECTED[name])


def _partial(d, y):
    return sp.losses.conditional_likelihood(d, y), sp.losses.memm(d, y), d.given(y).log_partition()


@every_form
@given(seeds, scales, forbidden_shares)
def test_partial_labels(form, seed, scale, forbidden):
    case = Case(form, np.float32, seed, scale, forbidden)
    case.y[case.rng.random((B, T)) < 0.5] = sp.UNKNOWN
    likelihood, memm, log_z = case.run(_partial)
    case.check(likelihood, lambda o, y: -logsumexp(o.log_probs[o.agreeing(y)]))
    case.check(
        memm, lambda o, y: -logsumexp([o.memm_log_prob(z) for z in o.outputs[o.agreeing(y)]])
    )
    case.check(log_z, lambda o, y: logsumexp(o.scores[o.agreeing(y)]))


PROBE = np.random.default_rng(0).standard_normal((T, L), np.float32)
DIFFERENTIABLE = {
    "log_partition": (lambda d, y: d.log_partition(), lambda o, y: o.log_z),
    "entropy": (lambda d, y: d.entropy(), lambda o, y: o.entropy()),
    "marginals": (
        lambda d, y: (d.marginals() * PROBE).sum((1, 2)),
        lambda o, y: (o.marginals() * PROBE).sum(),
    ),
    "kl": (
        lambda d, y: d.kl(d.with_cost(y)),
        lambda o, y: o.kl(_with_hamming_cost(o, y)),
    ),
    "forward": (
        lambda d, y: jnp.nan_to_num(d.forward() + d.backward(), neginf=0).sum((1, 2)),
        lambda o, y: np.nan_to_num(sum(o.charts()), neginf=0).sum(),
    ),
    "top_k": (
        lambda d, y: d.top_k(2)[1][1],
        lambda o, y: np.sort(np.append(o.scores, -np.inf))[-2],
    ),
    **{name: (getattr(sp.losses, name), EXPECTED[name]) for name in sp.losses.__all__},
}


def _with_hamming_cost(o, y):
    unary = o.unary + (y[:, None] != np.arange(L))
    return Enumerated(unary, o.transition, np.isin(range(T), o.positions), o.start, o.end)


@jax.jit(static_argnums=(0, 1))
def _gradient(name, padding, scores, mask, y):
    return jax.grad(lambda s: DIFFERENTIABLE[name][0](_chain(padding, s, mask), y).sum())(scores)


@forms_in(FORMS[:2], FORMS[:1])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
@given(seeds, scales, forbidden_shares)
def test_gradients_match_finite_differences(form, dtype, name, seed, scale, forbidden):
    case = Case(form, dtype, seed, scale, forbidden)
    gradient = _gradient(name, case.padding, case.scores, case.mask, case.y)
    direction = [case.rng.normal(size=x.shape) for x in case.scores]
    step = 1e-6

    def value(sign):
        moved = Scores(*(x + sign * step * v for x, v in zip(case.scores, direction, strict=True)))
        values = map(DIFFERENTIABLE[name][1], case.enumerate(moved), case.y)
        return sum(v for v in values if np.isfinite(v))

    for scores, part in zip(case.scores, gradient, strict=True):
        assert np.isfinite(part).all()
        assert not part[np.isnan(scores)].any()
    slope = sum((np.asarray(g) * v).sum() for g, v in zip(gradient, direction, strict=True))
    tolerance = (1e-7 if dtype == np.float64 else 1e-4) * max(scale, 3)
    assert slope == pytest.approx((value(1) - value(-1)) / (2 * step), abs=tolerance)
