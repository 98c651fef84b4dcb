"""The label sequences that chunk encodings allow, as arguments for `Chain.constrain`."""

from collections.abc import Sequence

import numpy as np

_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


def split_tag(tag: str) -> tuple[str, str]:
    """A tag's role (B, I, E, S or O; empty if it is no chunk tag) and its chunk type.

    >>> split_tag("B-creative-work"), split_tag("U-PER"), split_tag("NN")
    (('B', 'creative-work'), ('S', 'PER'), ('', 'NN'))
    """
    prefix, _, kind = tag.partition("-")
    if tag == "O":
        return "O", ""
    return (_ROLES[prefix], kind) if prefix in _ROLES else ("", tag)


def bio(labels: Sequence[str]) -> dict[str, np.ndarray]:
    """`I-X` only after `B-X` or `I-X`. Use as `chain.constrain(**bio(labels))`.

    >>> bio(["O", "B-X", "I-X"])["transitions"].astype(int).tolist()
    [[1, 1, 0], [1, 1, 1], [1, 1, 1]]
    """
    roles, same_type = _parse(labels, "BIO")
    continues = roles == "I"
    transitions = ~continues | (same_type & (roles != "O")[:, None])
    return {"transitions": transitions, "start": ~continues}


def iobes(labels: Sequence[str]) -> dict[str, np.ndarray]:
    """A chunk is `S-X`, or `B-X`, any number of `I-X`, then `E-X`. Also reads BILOU and BMES."""
    roles, same_type = _parse(labels, "IOBES")
    is_open, continues = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
    transitions = np.where(is_open[:, None], continues & same_type, ~continues)
    return {"transitions": transitions, "start": ~continues, "end": ~is_open}


def _parse(labels: Sequence[str], scheme: str) -> tuple[np.ndarray, np.ndarray]:
    tags = [split_tag(label) if isinstance(label, str) else ("", "") for label in labels]
    for label, (role, _) in zip(labels, tags, strict=True):
        if not role or role not in scheme:
            raise ValueError(f"{label!r} is not a tag of the {scheme} scheme")
    kinds = np.array([kind for _, kind in tags])
    return np.array([role for role, _ in tags]), kinds[:, None] == kinds
