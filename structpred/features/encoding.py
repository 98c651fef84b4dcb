"""Prepares blocks of tokens, on the host, in the form that `sparse.scores` takes."""

from typing import Any, NamedTuple

import numpy as np

from structpred.features import arrays
from structpred.features.attributes import Attributes
from structpred.features.sparse import Copies, Encoded, row_size
from structpred.features.weight_index import WeightIndex

_DROPPED = np.iinfo(np.int32).max
# Measured costs on a CPU, in units of one number of the table.
_COPY_COST, _ROW_READ_COST = 6, 0.3


class _Entries(NamedTuple):
    """Occurrences of attributes, in order of position."""

    positions: np.ndarray
    attributes: np.ndarray
    values: np.ndarray | None

    def where(self, chosen: np.ndarray) -> "_Entries":
        places = np.flatnonzero(chosen)
        values = None if self.values is None else self.values[places]
        return _Entries(self.positions[places], self.attributes[places], values)


def encode(
    index: WeightIndex, attributes: Attributes, blocks: list[np.ndarray], round_shapes: bool
) -> list[Encoded]:
    """Encodes blocks of token numbers (-1 for padding); blocks of one size get one shape."""
    encoder = _Encoder(index, attributes)
    encoded: dict[int, Encoded] = {}
    for shape in {block.shape for block in blocks}:
        members = [i for i, block in enumerate(blocks) if block.shape == shape]
        group = encoder.same_shape([blocks[i].reshape(-1) for i in members], round_shapes)
        encoded.update(zip(members, group, strict=True))
    return [encoded[i] for i in range(len(blocks))]


class _Encoder:
    def __init__(self, index: WeightIndex, attributes: Attributes) -> None:
        self._index, self._attributes = index, attributes
        # Booleans that are false are left out, and then no value need be multiplied.
        self._is_binary = attributes.values is not None and np.isin(attributes.values, (0, 1)).all()
        self._numbers, self._sizes = index.find(attributes.names), np.diff(index.offsets)
        self._row_size, self._dense_rows = row_size(index.width), index.dense_rows(attributes)

    def same_shape(self, blocks: list[np.ndarray], round_shapes: bool) -> list[Encoded]:
        positions = len(blocks[0])
        divided = [self._divide(self._entries(tokens)) for tokens in blocks]
        depth = self._depth([common for common, _ in divided], positions, round_shapes)
        parts = [self._block(*divided.pop(0), tokens, depth) for tokens in blocks]

        def largest(sizes: list[int], least: int) -> int:
            return max(least, 1 << max(sizes).bit_length()) if round_shapes else max(sizes)

        table_rows = largest([part.table_rows for part in parts], positions)
        to_table = largest([len(part.to_table.sources) for part in parts], 4 * positions)
        to_scores = largest([len(part.to_scores.sources) for part in parts], 16 * positions)
        if max(table_rows, positions) * self._row_size >= _DROPPED:
            raise ValueError("a sequence is too long for its number of features and labels")
        for i, part in enumerate(parts):
            copies = _padded(part.to_table, to_table), _padded(part.to_scores, to_scores)
            parts[i] = Encoded(
                copies[0], part.rows, part.row_values, copies[1], part.dense, table_rows
            )
        return parts

    def _entries(self, tokens: np.ndarray) -> _Entries:
        """Those that have weights and a value other than 0."""
        offsets, values = self._attributes.offsets, self._attributes.values
        starts = offsets[tokens]
        positions, ranks = arrays.expand(np.where(tokens >= 0, offsets[tokens + 1] - starts, 0))
        places = starts[positions] + ranks
        found = self._numbers[self._attributes.ids[places]]
        values = None if values is None else values[places]
        counts = found >= 0 if values is None else (found >= 0) & (values != 0)
        entries = _Entries(positions.astype(np.int32), found, None if self._is_binary else values)
        return entries if counts.all() else entries.where(counts)

    def _divide(self, entries: _Entries) -> tuple[_Entries, _Entries]:
        """The entries whose attribute is worth a row of the table, and the others."""
        present, local = arrays.distinct(entries.attributes, len(self._sizes))
        uses = np.bincount(local)
        as_row = self._row_size * (1 + uses * _ROW_READ_COST / 2)
        is_common = (as_row < _COPY_COST * self._sizes[present] * (uses - 1))[local]
        return entries.where(is_common), entries.where(~is_common)

    def _depth(self, blocks: list[_Entries], positions: int, round_shapes: bool) -> int:
        """How many rows each position reads. The weights of any further ones are copied."""
        at_rank = [np.bincount(_ranks(b), self._sizes[b.attributes], minlength=1) for b in blocks]
        most = max(map(len, at_rank))
        weights = np.array([np.pad(counts, (0, most + 1 - len(counts))) for counts in at_rank])
        beyond = weights[:, ::-1].cumsum(1)[:, ::-1].max(0)
        reading = positions * self._row_size * _ROW_READ_COST * np.arange(most + 1)
        depth = 1 + int(np.argmin((reading + _COPY_COST * beyond)[1:]))
        return most + -most % 8 if round_shapes and most < 2 * depth + 8 else depth

    def _block(self, common: _Entries, rare: _Entries, tokens: np.ndarray, depth: int) -> Encoded:
        ranks = _ranks(common)
        fits = ranks < depth
        common, further, ranks = common.where(fits), common.where(~fits), ranks[fits]
        present, local = arrays.distinct(common.attributes, len(self._sizes))

        def rectangle(values: np.ndarray, dtype: type) -> np.ndarray:
            result: np.ndarray = np.zeros((depth, len(tokens)), dtype)
            result[ranks, common.positions] = values
            return result

        return Encoded(
            to_table=self._copies(_Entries(1 + np.arange(len(present)), present, None)),
            rows=rectangle(1 + local, np.int32),
            row_values=None if common.values is None else rectangle(common.values, np.float32),
            to_scores=self._copies(_Entries(*map(_joined, rare, further))),
            dense=self._dense(tokens),
            table_rows=1 + len(present),
        )

    def _copies(self, entries: _Entries) -> Copies:
        entry, nth = arrays.expand(self._sizes[entries.attributes])
        sources = self._index.offsets[entries.attributes][entry] + nth
        targets = entries.positions[entry] * self._row_size + self._index.cells[sources]
        values = None if entries.values is None else entries.values[entry]
        return Copies(sources.astype(np.int32), targets.astype(np.int32), values)

    def _dense(self, tokens: np.ndarray) -> np.ndarray:
        result = np.zeros((len(tokens), sum(self._index.dense.values())), np.float32)
        for name, columns in self._dense_rows.items():
            result[tokens >= 0, columns] = self._attributes.dense[name][tokens[tokens >= 0]]
        return result


def _ranks(entries: _Entries) -> np.ndarray:
    """The place of each entry among those of its position."""
    return arrays.expand(np.bincount(entries.positions))[1]


def _joined(first: Any, second: Any) -> Any:
    return None if first is None else np.concatenate([first, second])


def _padded(copies: Copies, size: int) -> Copies:
    return Copies(
        *(
            None if x is None else np.pad(x, (0, size - len(x)), constant_values=fill)
            for x, fill in zip(copies, (0, _DROPPED, 0), strict=True)
        )
    )
