"""The points of a grid, their names, and their division into shards."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from structpred.sweeps.plain import canonical, plain

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_Item = TypeVar("_Item")


class Point(NamedTuple):
    """The values that a trial gets, and the JSON data that stands for them."""

    values: dict[str, Any]
    config: dict[str, Any]

    @property
    def name(self) -> str:
        """For its folder: readable, and ending in a checksum of the whole config."""
        words = (f"{name}={canonical(x)}" for name, x in sorted(self.config.items()))
        readable = re.sub(r"[^\w=,.+-]", "", ",".join(words), flags=re.ASCII)[:80].lstrip(".")
        return f"{readable}-{hashlib.sha256(canonical(self.config).encode()).hexdigest()[:10]}"


def points(grid: Grid) -> list[Point]:
    """Every combination of the values of a dict, or of each dict of a list, once."""
    found: dict[str, Point] = {}
    grid = grid.to_dict() if hasattr(grid, "to_dict") else grid
    for axes in [grid] if isinstance(grid, Mapping) else grid:
        if not isinstance(axes, Mapping) or not all(isinstance(name, str) for name in axes):
            raise TypeError(f"a grid is a dict such as {{'l2': [0.1, 1]}}, not {axes!r:.60}")
        for chosen in itertools.product(*itertools.starmap(_axis, axes.items())):
            point = Point(
                *({name: pair[n] for name, pair in zip(axes, chosen, strict=True)} for n in (0, 1))
            )
            found.setdefault(point.name, point)
    if not found:
        raise ValueError("the grid is empty")
    return list(found.values())


def _axis(name: str, values: Any) -> list[tuple[Any, Any]]:
    """Each value, with what stands for it."""
    if isinstance(values, Mapping):
        pairs = [(value, plain(title)) for title, value in values.items()]
    else:
        values = values.tolist() if hasattr(values, "tolist") else values
        is_one = isinstance(values, str) or not isinstance(values, Iterable)
        if isinstance(values, set | frozenset):
            values = sorted(values, key=repr)  # or each shard would have an order of its own
        try:
            pairs = [(value, plain(value)) for value in ([values] if is_one else values)]
        except TypeError as error:
            raise TypeError(
                f"{name}: {error}; give the axis as a dict of names and values"
            ) from None
    if not pairs:
        raise ValueError(f"the grid has no value for {name}")
    return pairs


def parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int]:
    """`i/n` or `(i, n)`, where i counts from 0."""
    text = "0/1" if shard is None else shard if isinstance(shard, str) else "{}/{}".format(*shard)
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or int(found[1]) >= int(found[2]):
        raise ValueError(f"a shard is i/n with i from 0 to n - 1, such as 0/4, not {shard!r}")
    return int(found[1]), int(found[2])


def share(items: Sequence[_Item], index: int, count: int) -> Sequence[_Item]:
    """Neighbours stay together, since they may share features and warm starts."""
    return items[index * len(items) // count : (index + 1) * len(items) // count]
