"""The devices of one fit, in this process and in others, and what passes between them."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from structpred.optim.l1 import PyTree

Choice = Sequence[Any] | int | Literal["all"] | None
"""Devices; or how many to take in each process; or "all"; or None for JAX's default one."""


def chosen(choice: Choice) -> list[Any]:
    """The devices. None stands for wherever JAX puts arrays by default."""
    if choice is None:
        return [None]
    if isinstance(choice, str) and choice == "all":
        return list(jax.devices())
    if isinstance(choice, int):
        if not 1 <= choice <= jax.local_device_count():
            raise ValueError(
                f"{choice} devices were asked for, but JAX sees {jax.local_device_count()} here"
            )
        processes = range(jax.process_count())
        return [device for n in processes for device in jax.local_devices(n)[:choice]]
    found = list(choice) if isinstance(choice, Iterable) else []
    if (
        not found
        or not all(isinstance(x, jax.Device) for x in found)
        or len(set(found)) < len(found)
    ):
        raise ValueError(f"devices must be 'all', a number or distinct jax devices, not {choice!r}")
    return found


class Devices:
    """Block i of the data belongs to device i, counting round.

    Attributes:
      all: in every process.
      local: in this one.
      home: holds the parameters and the optimizer's state.
    """

    def __init__(self, choice: Choice = None) -> None:
        self.all = chosen(choice)
        self.local = [x for x in self.all if x is None or x.process_index == jax.process_index()]
        self.spans_processes = len(self.local) < len(self.all)
        if self.spans_processes and len({x.process_index for x in self.all}) < jax.process_count():
            raise ValueError("devices must be in this process only, or in every process")
        self.home = self.local[0]

    def __len__(self) -> int:
        return len(self.all)

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes files."""
        return not self.spans_processes or jax.process_index() == 0

    def of_block(self, index: int) -> Any:
        """Where a block is evaluated."""
        return self.all[index % len(self.all)]

    def as_default(self) -> contextlib.AbstractContextManager:
        """New arrays go to `home` meanwhile."""
        return contextlib.nullcontext() if self.home is None else jax.default_device(self.home)

    def total(self, parts: Sequence[PyTree]) -> PyTree:
        """The sum over all devices, given a pytree on each local one. It is one all-reduce."""
        if len(self.all) == 1:
            return parts[0]
        rows = list(map(_as_row, parts))
        mesh = Mesh(np.array(self.all), "blocks")
        table = jax.make_array_from_single_device_arrays(
            (len(self.all), rows[0].size), NamedSharding(mesh, PartitionSpec("blocks")), rows
        )
        shards = _row_sum(mesh)(table).addressable_shards
        return _shaped_like(next(x.data for x in shards if x.device == self.home), parts[0])

    def gather(self, numbers: Any) -> np.ndarray:
        """[processes, ...]: each one's numbers, in float64, which JAX would round."""
        own = np.array(numbers, np.float64, ndmin=1)
        if not self.spans_processes:
            return own[None]
        return np.array(multihost_utils.process_allgather(own.view(np.uint32))).view(np.float64)

    def require_agreement(self, facts: Mapping[str, str]) -> None:
        """Each process takes its share of one problem, so all must have been given the same."""
        codes = self.gather([int(digest(fact.encode())[:12], 16) for fact in facts.values()])
        for name, column in zip(facts, codes.T, strict=True):
            for process in np.flatnonzero(column != column[0])[:1]:
                raise ValueError(
                    f"processes 0 and {process} differ in their {name}; give each the same "
                    "arguments and all of the data, and it will take its share"
                )


def put(tree: PyTree, device: Any) -> PyTree:
    """On that device, or as it is for None."""
    return tree if device is None else jax.device_put(tree, device)


def on_host(leaf: Any) -> np.ndarray:
    """An array's numbers, even if it is a random key."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def is_key(leaf: Any) -> bool:
    """Whether it is an array of typed random keys."""
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def digest(*trees: PyTree) -> str:
    """A checksum of the arrays' names, shapes and contents."""
    checksum = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(trees):
        array = on_host(leaf)
        checksum.update(f"{jax.tree_util.keystr(path)}{array.dtype}{array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()


@jax.jit
def _as_row(tree: PyTree) -> Array:
    return ravel_pytree(tree)[0][None]


@jax.jit
def _shaped_like(flat: Array, tree: PyTree) -> PyTree:
    return ravel_pytree(tree)[1](flat)


@functools.cache
def _row_sum(mesh: Mesh) -> Any:
    return jax.jit(lambda table: table.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
