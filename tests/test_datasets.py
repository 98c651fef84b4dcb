"""Downloads, from a server that the test starts on loopback."""

import functools
import gzip
import hashlib
import http.server
import json
import pickle
import threading

import numpy as np
import pytest
import scipy.io

import structpred as sp
from structpred.cli.main import main
from structpred.datasets import DATASETS, Dataset


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Publishes a file of a data set, and gives its checksum."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.delenv("STRUCTPRED_DATA", raising=False)
        monkeypatch.setenv("STRUCTPRED_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("STRUCTPRED_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        def publish(name, data):
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_bytes(data)
            return hashlib.sha256(data).hexdigest()

        yield publish
        server.shutdown()


def test_a_download_is_checked_and_kept(served, monkeypatch, tmp_path, capsys):
    files = {"sub/a.txt": served("o/r/c/sub/a.txt", b"x A A\n"), "gone.txt": "0" * 64}
    monkeypatch.setitem(DATASETS, "toy", Dataset("nobody", "o/r/c", files))
    path = sp.datasets.path("toy/sub/a.txt")
    assert path.read_bytes() == b"x A A\n" and path.is_relative_to(tmp_path / "cache")
    served("o/r/c/sub/a.txt", b"changed")
    capsys.readouterr()
    assert main(["evaluate", "--input=data:toy/sub/a.txt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    path.write_bytes(b"damaged")
    with pytest.raises(ValueError, match="does not match"):
        sp.datasets.path("toy/sub/a.txt")
    with pytest.raises(OSError, match=r"404.*STRUCTPRED_DATA"):
        sp.datasets.path("toy/gone.txt")
    for name, message in ("toy/b", "no file 'b'"), ("toys", "no data set"), ("faq", "cannot be"):
        with pytest.raises(ValueError, match=message):
            sp.datasets.path(name)


def test_binary_originals_are_converted(served, monkeypatch, tmp_path):
    image, words = np.zeros((129, 1), np.uint8), np.empty((2, 1, 1), object)
    image[[1, 128]] = 1  # the second row of the first column, and the constant
    words[0, 0, 0], words[1, 0, 0] = image, np.array([[2]], np.uint8)
    splits = {
        f"{k}_{s}": words[n]
        for n, k in enumerate(["patterns", "labels"])
        for s in ("train", "test")
    }
    scipy.io.savemat(tmp_path / "letters.mat", splits)
    grids = {"X_test": [np.ones((1, 1, 3), int)], "Y_test": [np.array([[4]])]}
    originals = {
        "ocr_letters": (tmp_path / "letters.mat").read_bytes(),
        "snakes": pickle.dumps(grids, 4),
    }
    for name, data in originals.items():
        real = DATASETS[name]
        checksum = served(f"{real.place}/{real.original[0]}", data)
        monkeypatch.setitem(DATASETS, name, real._replace(original=(real.original[0], checksum)))
    letters = gzip.decompress((sp.datasets.path("ocr_letters") / "test.tsv.gz").read_bytes())
    assert letters.decode() == f"0\t0\tc\t{'0' * 8}1{'0' * 119}\n"
    assert json.loads(sp.datasets.path("snakes/test.jsonl").read_text()) == {
        "x": [[[1, 1, 1]]],
        "y": [[4]],
    }


def test_a_local_folder_is_read_as_it_is(tmp_path):
    (tmp_path / "faq").mkdir()
    assert sp.datasets.path("faq", tmp_path) == tmp_path / "faq"
    with pytest.raises(FileNotFoundError, match="local data folder"):
        sp.datasets.path("conll2000/train.txt", tmp_path)


def test_the_checksums_are_those_of_the_corpora(corpora):
    for name, dataset in DATASETS.items():
        for file, checksum in () if dataset.convert else dataset.files.items():
            assert hashlib.sha256((corpora / name / file).read_bytes()).hexdigest() == checksum
