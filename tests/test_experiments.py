"""Each experiment's command, on a few made-up examples in its data's format."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np


def run(name, folder, *flags):
    command = [sys.executable, "-m", f"experiments.{name}", f"--data={folder}", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_snakes(tmp_path):
    def grid(before, after):
        x = [[0, 0, 255]] * before + [[0, 255, 0]] * 4 + [[0, 0, 255]] * after
        return json.dumps({"x": [x], "y": [[0] * before + [1, 2, 3, 4] + [0] * after]})

    (tmp_path / "snakes").mkdir()
    (tmp_path / "snakes" / "train.jsonl").write_text(f"{grid(1, 1)}\n{grid(2, 1)}\n")
    (tmp_path / "snakes" / "test.jsonl").write_text(grid(3, 2))
    assert json.loads(run("snakes", tmp_path))["cell_accuracy"] == 1


def test_yeast(tmp_path):
    rows = [f"{x},{int(x > 0)},{int(x < 0)},{int(x > 0)}" for x in np.linspace(-9, 9, 20)]
    header = ["@relation r", "@attribute x numeric", *(f"@attribute c{n} {{0,1}}" for n in "123")]
    (tmp_path / "yeast").mkdir()
    for name in "train", "test":
        (tmp_path / "yeast" / f"yeast-{name}.arff").write_text("\n".join([*header, "@data", *rows]))
    table = run("yeast", tmp_path, "--methods=exact", "--max_iterations=10")
    assert "| exact | 100.00% | 100.00% |" in table
