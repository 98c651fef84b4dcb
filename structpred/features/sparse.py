"""The product of a block's attributes with the weights, laid out for XLA.

Each block has a small dense table with a row for each attribute that occurs in it. The weights
are scattered into that table, and a position's scores are the sum of its attributes' rows. So the
cost follows the block, not the vocabulary.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from structpred.features import arrays
from structpred.features.attributes import Attributes
from structpred.features.weight_index import WeightIndex
from structpred.inference.numerics import unfused

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_FUSED_GATHERS = 20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Encoded:
    """The attributes of N positions.

    Row 0 of the table stays zero and pads `rows`. Row 1 is never read and pads `slots`.
    """

    weights: ArrayLike  # [M]: the weights that the block uses
    slots: ArrayLike  # [M]: where each goes in the flattened table
    rows: ArrayLike  # [K, N]: the first K attributes of each position
    values: ArrayLike | None  # [K, N]
    extra_positions: ArrayLike  # [E]: the attributes of the few positions that have more
    extra_rows: ArrayLike  # [E]
    extra_values: ArrayLike  # [E]
    dense: ArrayLike  # [N, D]
    table_rows: int = dataclasses.field(metadata={"static": True})


def _row_size(width: int) -> int:
    """Rows of whole vector registers make the gradient's scatter twice as fast."""
    return width + -width % 8


def scores(encoded: Encoded, sparse_weights: Array, dense_weights: Array) -> Array:
    """[N, width]: the sum of value * weight over each position's attributes."""
    width, encoded = dense_weights.shape[1], jax.tree.map(jnp.asarray, encoded)
    total = jnp.matmul(encoded.dense, dense_weights, precision="highest")
    if not np.size(encoded.weights):
        return total
    used = jnp.asarray(sparse_weights).at[encoded.weights].get(**_UNCHECKED)
    table = jnp.zeros(encoded.table_rows * _row_size(width), used.dtype)
    table = table.at[encoded.slots].add(used, **_UNCHECKED).reshape(encoded.table_rows, -1)
    sums = _sum_rows(table, encoded.rows, encoded.values)
    if np.size(encoded.extra_rows):
        extra = _rows(table, encoded.extra_rows, encoded.extra_values)
        sums = sums.at[encoded.extra_positions].add(extra, **_UNCHECKED)
    return total + sums[:, :width]


def _rows(table: Array, rows: ArrayLike, values: ArrayLike | None) -> Array:
    found = table.at[rows].get(**_UNCHECKED)
    return found if values is None else found * jnp.asarray(values)[:, None]


def _scan_rows(table: Array, rows: Array, values: Array | None, unroll: int) -> Array:
    def add(total: Array, column: tuple) -> tuple[Array, None]:
        return total + _rows(table, *column), None

    zeros = jnp.zeros((rows.shape[1], table.shape[1]), table.dtype)
    return lax.scan(add, zeros, (rows, values), unroll=unroll)[0]


@jax.custom_jvp
def _sum_rows(table: Array, rows: Array, values: Array | None) -> Array:
    return unfused(functools.partial(_scan_rows, unroll=_FUSED_GATHERS), table, rows, values)


@functools.partial(_sum_rows.defjvp, symbolic_zeros=True)
def _sum_rows_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Unrolled gathers fuse into one pass, but their transposes would each fill a table of their
    own. A rolled loop transposes into scatters that share one.
    """
    (table, rows, values), (table_tangent, _, values_tangent) = primals, tangents
    total = _sum_rows(table, rows, values)
    tangent = jnp.zeros_like(total)
    if not isinstance(table_tangent, SymbolicZero):
        tangent += _scan_rows(table_tangent, rows, values, unroll=1)
    if not isinstance(values_tangent, SymbolicZero | None):
        tangent += _scan_rows(table, rows, values_tangent, unroll=1)
    return total, tangent


class _Entries(NamedTuple):
    """One block's attributes, before padding."""

    positions: np.ndarray
    ranks: np.ndarray  # among the attributes of the position
    rows: np.ndarray
    values: np.ndarray | None
    weights: np.ndarray
    slots: np.ndarray
    table_rows: int


def encode(
    index: WeightIndex, attributes: Attributes, blocks: list[np.ndarray], round_shapes: bool
) -> list[Encoded]:
    """Encodes blocks of token numbers (-1 for padding); blocks of one size get one shape."""
    for name, block in attributes.dense.items():
        if index.dense.get(name, block.shape[1]) != block.shape[1]:
            raise ValueError(
                f"vector {name!r} has {block.shape[1]} values, but the model has "
                f"weights for {index.dense[name]}"
            )
    numbers = index.find(attributes.names)
    encoded: dict[int, Encoded] = {}
    for shape in {block.shape for block in blocks}:
        members = [i for i, block in enumerate(blocks) if block.shape == shape]
        entries = [_entries(index, attributes, numbers, blocks[i].reshape(-1)) for i in members]
        sizes = _common_sizes(entries, int(np.prod(shape)), round_shapes)
        for i in members:
            dense = _dense(index, attributes, blocks[i].reshape(-1))
            encoded[i] = _pad(entries.pop(0), dense, index.width, *sizes)
    return [encoded[i] for i in range(len(blocks))]


def _entries(
    index: WeightIndex, attributes: Attributes, numbers: np.ndarray, tokens: np.ndarray
) -> _Entries:
    starts = attributes.offsets[tokens]
    positions, ranks = arrays.expand(
        np.where(tokens >= 0, attributes.offsets[tokens + 1] - starts, 0)
    )
    entries = starts[positions] + ranks
    found = numbers[attributes.ids[entries]]
    values = None if attributes.values is None else attributes.values[entries]
    counts = found >= 0 if values is None else (found >= 0) & (values != 0)
    if not counts.all():
        found, values = found[counts], None if values is None else values[counts]
        positions, ranks = arrays.expand(np.bincount(positions[counts]))
    present, rows = arrays.distinct(found, len(index.names))
    owners, nth = arrays.expand(index.offsets[present + 1] - index.offsets[present])
    weights = index.offsets[present][owners] + nth
    slots = (owners + 2) * _row_size(index.width) + index.cells[weights]
    if (len(present) + 2) * _row_size(index.width) >= 2**31:
        raise ValueError("a sequence is too long for its number of features and labels")
    positions, ranks, rows, weights, slots = (
        x.astype(np.int32) for x in (positions, ranks, rows + 2, weights, slots)
    )
    values = None if values is None or (values == 1).all() else values
    return _Entries(positions, ranks, rows, values, weights, slots, len(present) + 2)


def _common_sizes(
    blocks: list[_Entries], positions: int, round_shapes: bool
) -> tuple[int, int, int, int, bool]:
    """K, E, M, the rows of the table, and whether any value differs from 1."""
    most = max(int(block.ranks.max(initial=0)) + 1 for block in blocks)
    at_rank = np.array([np.bincount(block.ranks, minlength=most) for block in blocks])
    beyond = np.pad(at_rank[:, ::-1].cumsum(1)[:, ::-1].max(0), (0, 1))
    # An extra entry costs about four in the rectangle, and having any costs a second table.
    cost = positions * np.arange(most + 1) + 4 * beyond + 4 * positions * (beyond > 0)
    depth = 1 + int(np.argmin(cost[1:]))
    sizes = [
        int(beyond[depth]),
        max(len(block.weights) for block in blocks),
        max(block.table_rows for block in blocks),
    ]
    if round_shapes:
        depth += -depth % 8
        sizes = [size and max(4 * positions, 1 << (size - 1).bit_length()) for size in sizes]
    return depth, sizes[0], sizes[1], sizes[2], any(b.values is not None for b in blocks)


def _pad(
    block: _Entries,
    dense: np.ndarray,
    width: int,
    depth: int,
    extras: int,
    weights: int,
    table_rows: int,
    has_values: bool,
) -> Encoded:
    def padded(values: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
        return np.pad(values, (0, size - len(values)), constant_values=fill)

    def rectangle(values: np.ndarray) -> np.ndarray:
        result = np.zeros((depth, len(dense)), values.dtype)
        result[block.ranks[inside], block.positions[inside]] = values[inside]
        return result

    outside = np.flatnonzero(block.ranks >= depth)
    inside = block.ranks < depth if outside.size else slice(None)
    values = np.ones(len(block.rows), np.float32) if block.values is None else block.values
    return Encoded(
        weights=padded(block.weights, weights),
        slots=padded(block.slots, weights, _row_size(width)),
        rows=rectangle(block.rows),
        values=rectangle(values) if has_values else None,
        extra_positions=padded(block.positions[outside], extras),
        extra_rows=padded(block.rows[outside], extras),
        extra_values=padded(values[outside], extras),
        dense=dense,
        table_rows=table_rows,
    )


def _dense(index: WeightIndex, attributes: Attributes, tokens: np.ndarray) -> np.ndarray:
    result = np.zeros((len(tokens), sum(index.dense.values())), np.float32)
    start = 0
    for name, size in index.dense.items():
        if name in attributes.dense:
            result[tokens >= 0, start : start + size] = attributes.dense[name][tokens[tokens >= 0]]
        start += size
    return result
