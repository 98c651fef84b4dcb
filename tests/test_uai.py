import gzip

import numpy as np
import pytest

import structpred as sp

MODEL = """MARKOV
3
2 3 2
4
2 1 0
1 2
2 1 2
0

6
1 2  3 4  5 0
2
0.25 1e1
6
1 1  2 1  1 3
1
2
"""
FIRST, THIRD = np.array([[1, 2], [3, 4], [5, 0]]), np.array([[1, 1], [2, 1], [1, 3]])
JOINT = 2 * np.einsum("ba,c,bc->abc", FIRST, [0.25, 10], THIRD)


@pytest.fixture
def read(tmp_path):
    def read(model=MODEL, evidence=None):
        (tmp_path / "m.uai").write_bytes(model.encode())
        (tmp_path / "m.evid").write_bytes((evidence or "").encode())
        return sp.io.read_uai(tmp_path / "m.uai", None if evidence is None else tmp_path / "m.evid")

    return read


def weights(graph):
    return np.exp(graph.score(np.moveaxis(np.indices((2, 3, 2)), 0, -1)))


def test_the_last_variable_of_a_scope_changes_fastest(read):
    np.testing.assert_allclose(weights(read()), JOINT, rtol=1e-6)


@pytest.mark.parametrize("evidence", ["1 1 2", "1\n1 1 2\n", "2 1 2 1 2"])
def test_evidence_keeps_the_numbers_of_variables(read, evidence):
    graph = read(evidence=evidence)
    assert float(graph.log_partition()) == pytest.approx(np.log(JOINT[:, 2].sum()))
    np.testing.assert_allclose(graph.marginals()[1], [0, 0, 1], atol=1e-6)


@pytest.mark.parametrize("evidence", ["0", "1\n0\n"])
def test_no_evidence(read, evidence):
    np.testing.assert_allclose(weights(read(evidence=evidence)), JOINT, rtol=1e-6)


def test_files_as_people_save_them(read, tmp_path):
    (tmp_path / "m.uai.gz").write_bytes(gzip.compress(MODEL.encode()))
    graphs = [
        read("\ufeff" + MODEL.replace("\n", " \r\n").replace(" ", "\t").rstrip()),
        read("# 3 variables\n" + MODEL.replace("MARKOV", "BAYES  # or not")),
        sp.io.read_uai(tmp_path / "m.uai.gz"),
    ]
    for graph in graphs:
        np.testing.assert_allclose(weights(graph), JOINT, rtol=1e-6)


def test_weights_beyond_any_float_keep_their_logs(read):
    graph = read("MARKOV 1 2 1 1 0 2 1e-400 1e400")
    np.testing.assert_allclose(
        graph.parts[0].scores[0], np.log(10) * np.array([-400, 400]), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "PR", r"m.uai:1: expected MARKOV or BAYES"),
        ("2 3 2", "2 0 2", r":3: expected the cardinality of variable 1"),
        ("2 3 2", "2 999999999 2", r"too many"),
        ("2 1 0", "2 1 3", r":5: expected a variable of factor 0 \(0 to 2\), but found '3'"),
        ("2 1 0", "2 1 1", r":5: expected a variable that factor 0 does not have yet"),
        ("6\n1 2", "5\n1 2", r":10: expected the number of entries of factor 0 \(6\)"),
        ("0.25", "-1.4", r":13: .*not a logarithm"),
        ("0.25", "0,25", r":13: .*found '0,25'"),
        ("0.25", "nan", r":13: "),
        ("1\n2\n", "1\n", r"ends where an entry of factor 3"),
        ("1 3\n1\n2\n", "1 3\n1\n2\n7\n", r":18: expected the end of the file"),
    ],
)
def test_faults_are_named_with_their_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(MODEL.replace(old, new))


@pytest.mark.parametrize(
    "evidence", ["", "1 3 0", "1 0 2", "2 0 0 0 1", "2 0 0", "2\n1 0 0\n1 0 1"]
)
def test_faulty_evidence(read, evidence):
    with pytest.raises(ValueError, match=r"m\.evid"):
        read(evidence=evidence)


def test_a_competition_model(corpora):
    path = corpora / "uai2014" / "Promedus_24.uai"
    log10_z = float(sp.io.read_uai(path, f"{path}.evid").log_partition()) / np.log(10)
    assert log10_z == pytest.approx(float(path.with_suffix(".uai.PR").read_text()[2:]), abs=1e-4)
