import pytest

import structpred as sp


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A O B-A B-A", [(0, 2, "A"), (3, 4, "A"), (4, 5, "A")]),
        ("O I-A I-B I-B", [(1, 2, "A"), (2, 4, "B")]),
        ("B-creative-work I-creative-work", [(0, 2, "creative-work")]),
        ("S-A S-A B-A E-A E-A", [(0, 1, "A"), (1, 2, "A"), (2, 4, "A"), (4, 5, "A")]),
        ("B I O I", [(0, 2, ""), (3, 4, "")]),
        ("U-A B-A L-A", [(0, 1, "A"), (1, 3, "A")]),
    ],
)
def test_chunks(tags, expected):
    assert list(sp.metrics.chunks(tags.split())) == expected


def test_chunks_end_with_their_sequence_and_are_micro_averaged():
    gold = [["B-A", "I-A"], ["I-A", "B-B", "O"]]
    report = sp.metrics.tagging_report(gold, [["B-A", "I-A"], ["I-A", "I-A", "O"]])
    assert [report[key] for key in ("accuracy", "precision", "recall", "f1")] == pytest.approx(
        [4 / 5, 1 / 2, 1 / 3, 2 / 5]
    )
    assert report["labels"]["B"] == {
        "precision": 0,
        "recall": 0,
        "f1": 0,
        "gold": 1,
        "predicted": 0,
        "correct": 0,
    }


def test_plain_labels_are_scored_by_token():
    report = sp.metrics.tagging_report([["NN", "-LRB-", None]], [["NN", "NN", "NN"]])
    assert "f1" not in report and (report["tokens"], report["accuracy"]) == (2, 0.5)
    assert report["labels"]["NN"]["precision"] == 0.5
    with pytest.raises(ValueError, match="sequence 0"):
        sp.metrics.tagging_report([["a"]], [[]])
