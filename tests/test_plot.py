"""What each picture holds. The notebooks draw them from real distributions."""

import matplotlib.image
import numpy as np
import pytest

import structpred as sp

ODD = ["$\\frac", "_a$b$", "x\0"]  # none is mathematics


@pytest.fixture
def drawn(tmp_path):
    def draw(function, *arguments, **options):
        found = []
        sp.plot.save(
            tmp_path / "a.png",
            lambda ax: found.append(function(*arguments, ax=ax, **options)),
            (4, 3),
        )
        assert matplotlib.image.imread(tmp_path / "a.png").std() > 0
        return found[0]

    return draw


def names(labels):
    return [label.get_text() for label in labels]


def test_marginals_and_transitions(drawn):
    table = np.arange(8).reshape(4, 2) / 8
    ax = drawn(sp.plot.marginals, table, ODD, ["A", "B"], gold=["B", None, "A"])
    assert np.array_equal(ax.images[0].get_array(), table[:3].T)
    assert names(ax.get_xticklabels()) == [*ODD[:2], "x\\x00"]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 1]], [[2, 0]]]
    ax = drawn(sp.plot.transitions, [[1, -np.inf], [-3, 0]], ODD[:2])
    assert ax.images[0].get_clim() == (-3, 3)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("marginals", [np.ones((1, 2, 2))], "of one example"),
        ("marginals", [np.eye(2), None, ODD], "3 names for 2"),
        ("marginals", [-np.eye(2)], "probabilities"),
        ("marginals", [np.eye(2), None, None, ["A", "B"]], "gold label 'A'"),
        ("arcs", [[1, -1, 1]], "from 1"),
        ("arcs", [[[0, 1, 1], [0, 1, 1]]], "of one example"),
        ("arcs", [[0, 1], ODD], "3 names for 2"),
        ("grid", [[[3]], ODD], "3 names for 4"),
    ],
)
def test_bad_pictures(function, arguments, message, drawn):
    with pytest.raises(ValueError, match=message):
        drawn(getattr(sp.plot, function), *arguments)


def test_trees_and_grids(drawn):
    spans = np.zeros((3, 3, 2))
    spans[1, 2, 1] = 0.9
    (text,) = drawn(sp.plot.chart, spans, ODD, np.array(["NP", "VP"])).texts
    assert (text.get_text(), text.get_position()) == ("VP", (1.5, 1))
    ax = drawn(sp.plot.arcs, [2, 0, 2], ODD, ODD)
    assert sorted(round(2 * arc.center[0]) for arc in ax.patches) == [2, 3, 5]
    assert names(drawn(sp.plot.grid, [[1, sp.ABSENT, 0]], ODD).texts) == [ODD[1], ODD[0]]
    assert names(drawn(sp.plot.grid, np.eye(2)[None]).texts) == ["0", "1"]


def test_sweeps(drawn):
    def trial(config):
        return {"dev_f1": sp.metrics.PerExample(np.arange(20) < config["l2"] + len(config["x"]))}

    report = sp.sweep(trial, {"x": ODD[1:], "l2": [10, 0, 1]}, progress=False)
    ax = drawn(sp.plot.sweep, report)
    assert names(ax.get_xticklabels()) == ["0", "1", "10"]
    assert ax.lines[0].get_ydata().tolist() == [0.25, 0.3, 0.75]
    report = sp.sweep(trial, {"x": ODD[:2], "l2": 0}, progress=False)
    assert names(drawn(sp.plot.sweep, report).get_yticklabels()) == [f"x={x}" for x in ODD[:2]]
