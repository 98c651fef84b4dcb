"""Compiled programs, shared by all the fits of a process.

A function is traced afresh for each fit, so a global that it reads cannot go stale. Compiling, the
slow part, is skipped if an earlier function was lowered to the very same program.
"""

import collections
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax

_KEPT, _LONGEST_KEPT = 64, 2**24
# These stand for values that are not in the text.
_OUTSIDE_THE_TEXT = ("callback", "jax.const")

_recent: collections.OrderedDict[Any, "_Executable"] = collections.OrderedDict()
_recent_lock = threading.Lock()


class Program:
    """Like `jax.jit(function)`. The matrix precision applies unless the caller has chosen one."""

    def __init__(
        self, function: Callable[..., Any], donate: int | None = None, precision: str | None = None
    ) -> None:
        # Unless all arguments are kept, the text would not say which of them it reads.
        self._jitted = jax.jit(lambda *x: function(*x), donate_argnums=donate, keep_unused=True)
        self._precision = precision
        self._executables: dict[Any, _Executable] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.lowered(*arguments)(*arguments)

    def lowered(self, *arguments: Any) -> Callable[..., Any]:
        """Traces now, under the caller's JAX settings. The result may be called in any thread."""
        leaves, tree = jax.tree.flatten(arguments)
        places = frozenset(leaf.sharding for leaf in leaves if isinstance(leaf, jax.Array))
        config: Any = jax.config
        signature = tree, places, config.jax_default_device, *map(jax.typeof, leaves)
        if signature not in self._executables:
            precision = config.jax_default_matmul_precision or self._precision
            with jax.default_matmul_precision(precision):
                self._executables[signature] = _shared(self._jitted.lower(*arguments), signature)
        return self._executables[signature]


class _Executable:
    """Compiled at the first call, so that several shapes and devices compile side by side."""

    def __init__(self, lowered: Any) -> None:
        self._lowered, self._lock = lowered, threading.Lock()
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            if self._compiled is None:
                self._compiled, self._lowered = self._lowered.compile(), None
        return self._compiled(*arguments)


def _shared(lowered: Any, signature: tuple) -> _Executable:
    text = lowered.as_text()
    if len(text) > _LONGEST_KEPT or any(mark in text for mark in _OUTSIDE_THE_TEXT):
        return _Executable(lowered)
    results = lowered.out_tree, repr(jax.tree.leaves(lowered.out_info))
    key = hashlib.sha256(text.encode()).digest(), signature, results
    with _recent_lock:
        _recent[key] = executable = _recent.pop(key, None) or _Executable(lowered)
        if len(_recent) > _KEPT:
            _recent.popitem(last=False)
    return executable
