"""The built-in features for text, written as a template so that a model can store them."""

from collections.abc import Sequence

from structpred.features.template import Template

# A term is view[row] of the word column, or c[row] of one of the other columns.
_WORD = """
x[0] lower[-2] lower[-1] lower[0] lower[1] lower[2]
lower[-1]/lower[0] lower[0]/lower[1] lower[-1]/lower[1]
prefix1[0] prefix2[0] prefix3[0] prefix4[0] prefix5[0]
suffix1[0] suffix2[0] suffix3[0] suffix4[0] suffix5[0]
suffix1[-1] suffix2[-1] suffix3[-1] suffix1[1] suffix2[1] suffix3[1]
shape[0] brief[-1] brief[0] brief[1] brief[-1]/brief[0] brief[0]/brief[1] brief[0]/suffix2[0]
lower[-1]/suffix2[0] suffix2[0]/lower[1] suffix2[-1]/lower[0] lower[0]/suffix2[1]
brief[-1]/lower[0] lower[0]/brief[1]
"""
_OTHER = """
c[-2] c[-1] c[0] c[1] c[2] c[-2]/c[-1] c[-1]/c[0] c[0]/c[1] c[1]/c[2]
c[-2]/c[-1]/c[0] c[-1]/c[0]/c[1] c[0]/c[1]/c[2]
lower[0]/c[0] lower[0]/c[-1] lower[0]/c[1] lower[-1]/c[0] lower[1]/c[0]
"""


def text_template(columns: Sequence[int] = (0,)) -> Template:
    """Affixes, shapes and a window for the first of `columns`, and windows for the others.

    Print its `text` to start a template of your own.
    """
    word, *others = columns
    lines = ["Ubias", *(_line(terms, word, word) for terms in _WORD.split())]
    lines += [_line(terms, word, other) for other in others for terms in _OTHER.split()]
    return Template("\n".join([*lines, "B"]) + "\n", "built-in template")


def _line(terms: str, word: int, other: int) -> str:
    macros = [
        f"x{term[1:-1]},{other}]" if term.startswith("c[") else f"{term[:-1]},{word}]"
        for term in terms.split("/")
    ]
    return f"U{'/'.join(macros)}:%{'/%'.join(macros)}"
