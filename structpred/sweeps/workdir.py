"""A folder that says how its contents were made, and refuses to be used for anything else."""

import datetime
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

import structpred
from structpred.io import files
from structpred.sweeps.plain import canonical, json_line, plain

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "optax", "numpy")


class Workdir:
    """Opens or makes the folder of a run. Use it as a path: `workdir / "figure.png"`.

    It gets `config.json`, and a line of `versions.jsonl` each time that it is opened.

    Args:
      path: the folder.
      config: a dict or a ConfigDict of all that the results depend on, the seed too.

    Raises:
      ValueError: if the folder was made with another config, or holds other files.
    """

    def __init__(self, path: files.PathLike, config: Any) -> None:
        self.path, self.config = Path(path), plain(config)
        self.path.mkdir(parents=True, exist_ok=True)
        # Listed first: the shards of a sweep may all be opening it now.
        contents = [each.name for each in self.path.iterdir() if not _is_incidental(each.name)]
        if contents and not (self.path / "config.json").exists():
            raise ValueError(
                f"{self.path}: the folder holds {contents[0]} but is no workdir; choose an empty "
                "or new one"
            )
        self.pin("config.json", self.config)
        self._append("versions.jsonl", _versions())

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: files.PathLike) -> Path:
        return self.path / name

    def __repr__(self) -> str:
        return f"Workdir({str(self.path)!r})"

    def log(self, **metrics: Any) -> None:
        """Adds a line to `metrics.jsonl`."""
        self._append("metrics.jsonl", metrics)

    def _append(self, name: str, values: Mapping[str, Any]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write(json_line(values))

    def pin(self, name: str, config: Any) -> None:
        """Writes a config to a file, or refuses one that differs from what the file holds."""
        if not (self.path / name).exists():
            write_json(self.path / name, {"format": FORMAT_VERSION, "config": config}, indent=2)
        stored = read_json(self.path / name)
        if not isinstance(stored, dict) or stored.keys() != {"format", "config"}:
            raise ValueError(f"{self.path}: its {name} is not structpred's; choose another")
        if stored["format"] != FORMAT_VERSION:
            raise ValueError(f"{self.path}: the workdir is of a newer format; upgrade structpred")
        if changes := list(_differences("config", stored["config"], config)):
            raise ValueError(
                f"{self.path}: the workdir was made by another config ({'; '.join(changes[:4])})"
                "; choose another workdir, or delete this one"
            )


def _is_incidental(name: str) -> bool:
    """A hidden file, or the log that a shell or a scheduler has opened for this very run."""
    return bool(re.search(r"^\.|\.(log|out|err)$", name))


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            sides = (side.get(key, "not set") for side in (old, new))
            yield from _differences(f"{name}.{key}", *sides)
    elif canonical(old) != canonical(new):
        yield f"{name.removeprefix('config.')} was {old!r:.60} and is now {new!r:.60}"


def _versions() -> dict[str, Any]:
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "structpred": structpred.__version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "platform": platform.platform(),
        "devices": [device.device_kind for device in jax.devices()],
    }


def write_json(path: Path, data: Any, indent: int | None = None) -> None:
    """Atomically."""
    files.write_atomically(path, (json.dumps(data, indent=indent) + "\n").encode())


def read_json(path: Path) -> Any:
    """With a message that names a damaged file."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: the file is damaged ({error})") from None
