"""Paths, and writing results so that a failure leaves no half file and destroys no earlier one."""

import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eivppl.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path as the user means it: `~` is their home, as it is in a shell."""
    return Path(os.path.expanduser(path))


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` unless a file can be written at `path`. Nothing is changed.

    Call it before long work, so that a mistyped path costs nothing.
    """
    with _explained(path):
        _reserve(_target(path)).unlink()


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds.

    A symbolic link is followed, and an earlier file's permissions are kept.

    Raises
    ------
    InputError
        If the path is unusable or the writing fails, as on a full disk.
    """
    with _explained(path):
        target = _target(path)
        temporary = _reserve(target)
        try:
            yield temporary
            # Without this a power cut could keep the new name and lose the contents.
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_netcdf(
    content: "xr.Dataset | xr.DataTree", path: str | os.PathLike[str], **options: Any
) -> None:
    """Write a Dataset or a DataTree, whole or not at all."""
    # Built in memory, because HDF5 reports a full disk late and can crash while closing.
    with content.to_netcdf(engine="h5netcdf", **options) as view:
        # A copy, since a failed write's traceback would keep the view's buffer from closing.
        data = bytes(view)
    with atomic_path(path) as temporary:
        temporary.write_bytes(data)


def _target(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"Cannot write to {path!r}: give the name of a file.")
    target = Path(os.path.realpath(user_path(path)))
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise InputError(f"Cannot write {path}: it is a folder. Add a file name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    try:
        target.stat()
    except FileNotFoundError:
        return target
    if not target.is_file():
        raise InputError(f"Cannot write {path}: it is a device or a pipe. Name an ordinary file.")
    if not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: the file is read-only. Choose another name.")
    return target


def _reserve(target: Path) -> Path:
    # Not tempfile, whose files only their owner can read.
    temporary = target.with_name(f".partial-{secrets.token_hex(8)}{target.suffix[:20]}")
    temporary.touch(exist_ok=False)
    return temporary


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def inert(value: Any) -> Any:
    """Return a table's cell so that a spreadsheet shows it as text, and never runs it."""
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def json_ready(value: Any) -> Any:
    """Return nested values with arrays and tuples as lists, and None where JSON has no number."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
