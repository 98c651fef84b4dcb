"""Divides a loop over a triangle into a few loops over rectangles."""

import itertools

STAGES = 4
_SHORT = 20


def stages(first: int, stop: int, most: int = STAGES) -> list[tuple[int, int]]:
    """Ranges of steps that can each share one array shape.

    One range would do six times the needed work in a cubic recursion, and four do twice. Their
    number is bounded, so the program does not grow with the sentence.
    """
    count = most if stop - first > _SHORT else 1
    cuts = (first + (stop - first) * n // count for n in range(count + 1))
    return [(low, high) for low, high in itertools.pairwise(cuts) if low < high]
