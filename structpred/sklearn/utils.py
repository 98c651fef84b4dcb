"""The helper that scripts import from `sklearn_crfsuite.utils`."""

from collections.abc import Iterable
from typing import Any


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    """The items of all the sequences.

    >>> flatten([["B", "I"], [], ["O"]])
    ['B', 'I', 'O']
    """
    return [item for sequence in y for item in sequence]
