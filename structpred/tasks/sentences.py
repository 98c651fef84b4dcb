"""Which sentences a parser refuses: those too long, and those whose tags it cannot read."""

from collections.abc import Collection, Iterable, Sequence

MAX_WORDS = 500
"""Time grows with the cube of the length."""

_TOO_MANY_FOR_CHANCE = 5  # words in a row with unseen tags


class SentenceError(ValueError):
    """Has the sentence's number, for a caller that can name its place in a file."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(number, cause)
        self.number, self.cause = number, cause

    def __str__(self) -> str:
        return f"sentence {self.number}: {self.cause}"


def require_parsable(lengths: Iterable[int]) -> None:
    """Refuses a sentence that is too long, before any work on it."""
    for number, length in enumerate(lengths):
        if length > MAX_WORDS:
            cause = f"{length:,} words are over the limit of {MAX_WORDS} for parsing"
            raise SentenceError(number, f"{cause}; divide the text into sentences")


def require_known_tags(
    sentences: Iterable[Sequence[str]], seen: Collection[str], name: str
) -> None:
    """Refuses a sentence that is untagged, or tagged by another scheme: its tree would be poor."""
    known = set(seen)
    for number, tags in enumerate(sentences):
        if known.isdisjoint(tags) and (len(tags) >= _TOO_MANY_FOR_CHANCE or set(tags) == {"_"}):
            raise SentenceError(
                number,
                f"the words have no {name} that the model was trained with, only such as "
                f"{tags[0][:20]!r}; tag them as the training data was",
            )
