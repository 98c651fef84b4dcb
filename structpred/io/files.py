"""Reading text, and writing files so that a failure leaves the old one whole."""

import errno
import glob
import gzip
import os
import shutil
import sys
import uuid
import zlib
from pathlib import Path

PathLike = str | os.PathLike[str]


def display_name(path: PathLike) -> str:
    """How messages refer to a file."""
    return "<stdin>" if path == "-" else str(path)


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """A file's text, with `\\n` line ends and no byte-order mark. `-` is standard input."""
    data, name = (
        sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes(),
        display_name(path),
    )
    try:
        text = (gzip.decompress(data) if name.endswith(".gz") else data).decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(
            f"{name}:{line}: the text is not {encoding}; name its encoding with --encoding"
        ) from None
    except LookupError:
        raise ValueError(f"unknown text encoding {encoding!r} for --encoding") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: damaged gzip file: {error}") from None
    # Files joined with `cat` keep a mark at the start of each.
    return (
        text.replace("\r\n", "\n")
        .replace("\r", "\n")
        .removeprefix("\ufeff")
        .replace("\n\ufeff", "\n")
    )


def check_writable(path: PathLike) -> None:
    """Raises now whatever `write_atomically` would raise about the place, after the work."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not _is_stream(path):
        _write_beside(target, b"", path).unlink()


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replaces the file in one step, keeping its permissions and any link to it."""
    if _is_stream(path):
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    temporary = _write_beside(target, data, path)
    try:
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(path: PathLike) -> None:
    """Deletes what a killed `write_atomically` left beside the file."""
    target = Path(path).resolve()
    for temporary in target.parent.glob(f".{glob.escape(target.name[:100])}.{'?' * 12}.tmp"):
        temporary.unlink(missing_ok=True)


def _is_stream(path: PathLike) -> bool:
    """A device or a pipe, such as /dev/null, which must be written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def _write_beside(target: Path, data: bytes, given: PathLike) -> Path:
    temporary = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except BaseException as error:
        if os.path.exists(temporary):
            temporary.unlink()
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(given)) from None
        raise
    return temporary
