"""How a training pass grows with devices, processes and the corpus, on CPUs and loopback."""

import json
import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import report
from absl import app, flags

DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)
# Copies of the corpus, processes, and devices in each.
CASES = (1, 1, 1), (1, 1, 2), (1, 1, 4), (1, 2, 1), (1, 4, 1), (4, 1, 1), (4, 2, 1)


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def run(copies: int, processes: int, devices: int, scratch: Path) -> None:
    text = Path(DATA.value, "conll2000/train.txt").read_text()
    (scratch / "train").write_text((text + "\n") * copies)
    command = ["-m", "structpred", "train", f"--train={scratch}/train", f"--devices={devices}"]
    command += [f"--template={DATA.value}/crfpp/chunking/template", "--max_iterations=25"]
    command += [f"--model={scratch}/model", f"--workdir={scratch}/run", "--json"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--processes={processes}"

    def process(number: int) -> dict:
        own = [*cluster, f"--process={number}"] if processes > 1 else []
        return report.measure(*command, *own, is_json=not number)

    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    before = loopback_bytes()
    with ThreadPoolExecutor(processes) as pool:
        first, *_ = pool.map(process, range(processes))
    history = list(map(json.loads, (scratch / "run/history.jsonl").read_text().splitlines()))
    sent = (loopback_bytes() - before) / history[-1]["passes"] / processes / 1e6
    figures = f"{report.pass_milliseconds(history):.0f}", f"{first['gb']:.2f}", f"{sent:.2f}"
    report.row(f"{first['tokens']:,}", processes, devices, *figures, f"{first['objective']:.1f}")


def main(_: list[str]) -> None:
    columns = "ms a pass", "peak GB of a process", "MB sent by each, a pass", "objective"
    report.header("tokens", "processes", "devices in each", *columns)
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            run(*case, Path(scratch))


if __name__ == "__main__":
    app.run(main)
