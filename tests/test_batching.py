import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import structpred as sp

lengths = st.lists(st.integers(0, 40) | st.integers(0, 3000), min_size=1, max_size=60)


@given(lengths, st.sampled_from([1, 200, 5000]), st.booleans(), st.booleans())
def test_every_sequence_is_placed_once_and_whole(lengths, positions, pack, round_shapes):
    blocks = sp.batching.plan(lengths, positions, pack=pack, round_shapes=round_shapes)
    tokens, found = np.arange(sum(lengths)), {}
    for block in blocks:
        rows = np.arange(len(block.tokens))[:, None]
        if block.packing:
            block.packing.check(block.tokens.shape)
            ids = block.packing.ids
        else:
            ids = np.where(np.arange(block.tokens.shape[1]) < block.lengths[:, None], rows, -1)
        for result, example in enumerate(block.examples):
            assert example not in found
            if example >= 0:
                found[example] = block.tokens[ids == result].tolist()
    expected = np.split(tokens, np.cumsum(lengths)[:-1])
    assert [found[i] for i in range(len(lengths))] == [x.tolist() for x in expected]
    restored = sp.batching.collect(blocks, [block.take(tokens) for block in blocks])
    np.testing.assert_array_equal(restored, tokens)


def test_sentences_share_one_shape_with_little_padding():
    lengths = np.random.default_rng(0).gamma(4, 6, 9000).astype(int) + 1
    blocks = sp.batching.plan([*lengths, 100_000])
    assert len({block.tokens.shape for block in blocks}) == 2
    assert sum(block.tokens.size for block in blocks) < 1.1 * (lengths.sum() + 100_000)


def test_packed_losses_are_those_of_each_example_alone():
    rng = np.random.default_rng(0)
    lengths = [3, 0, 1, 70, 5, 80]
    unary, transition = rng.normal(size=(sum(lengths), 3)), rng.normal(size=(3, 3))
    gold, results = rng.integers(3, size=len(unary)), []
    for pack in True, False:
        losses = np.zeros(len(lengths))
        for block in sp.batching.plan(lengths, pack=pack):
            d = sp.Chain(block.take(unary), transition, block.lengths, packing=block.packing)
            real = block.examples >= 0
            losses[block.examples[real]] = d.log_prob(block.take(gold))[real]
        results.append(losses)
    np.testing.assert_allclose(*results, rtol=1e-5)
