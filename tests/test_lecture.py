"""Two statements about conditional models that docs/experiments.md repeats."""

import numpy as np
import scipy.special

import structpred as sp

RNG = np.random.default_rng(0)
UNARY, TRANSITION = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 3))


def test_a_crf_without_transitions_is_logistic_regression():
    y = np.array([2, 0, 1, 1])
    expected = -scipy.special.log_softmax(UNARY, 1)[np.arange(4), y].sum()
    found = sp.losses.conditional_likelihood(sp.Chain(UNARY, 0 * TRANSITION), y)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_later_scores_reach_earlier_labels_in_a_crf_but_not_in_a_memm():
    changed = np.vstack([UNARY[:3], [9, 0, 0]])
    both = sp.Chain(np.stack([UNARY, changed]), TRANSITION)
    crf, memm = (np.asarray(d.marginals())[:, :3] for d in (both, both.locally_normalized()))
    np.testing.assert_allclose(*memm, atol=1e-6)
    assert np.abs(crf[0] - crf[1]).max() > 0.05
