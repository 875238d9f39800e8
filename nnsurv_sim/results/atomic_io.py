"""Atomic file operations that survive a kill on local and network disks: no appends or locks."""

import contextlib
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
_STALE_AFTER_SECONDS = 24 * 3600  # far longer than any write, and than any clock skew


@contextlib.contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory` that readers ignore, and remove it on exit."""
    path = directory / f".{uuid.uuid4().hex}.tmp"
    try:
        yield path
    except OSError as error:  # a failed write names no file, or one that means nothing to a user
        if error.filename is None or path.name in str(error.filename):
            error.filename = str(directory)
        raise
    finally:
        _remove_path(path)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` so that readers see either all of it or none of it."""
    with reserve_temporary_path(path.parent) as temporary_path:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file is absent or invalid."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        log.debug("No JSON object was read from %s: %s", path, error)
        return {}


def move_all_or_none(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each existing source to its target, and roll all back if one rename fails.

    Windows refuses to rename a file that another program, such as Excel, has open.
    """
    with contextlib.ExitStack() as rollback:
        for source, target in moves:
            try:
                if source.exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    _rename_file(source, target)
                    rollback.callback(target.replace, source)
            except FileNotFoundError:
                log.debug("%s was moved by a concurrent run.", source)
        rollback.pop_all()


def _rename_file(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except PermissionError as error:
        in_use = target if any(part.endswith(".tmp") for part in source.parts[-3:]) else source
        message = "cannot be replaced; close it if it is open in Excel or another program"
        raise PermissionError(error.errno, message, str(in_use)) from None


def remove_stale_files(directory: Path) -> None:
    """Delete the temporary paths that killed processes left in `directory`."""
    for path in directory.glob(f".{'?' * 32}.tmp"):
        try:
            if time.time() - path.stat().st_mtime > _STALE_AFTER_SECONDS:
                _remove_path(path)
        except OSError as error:
            log.debug("%s could not be examined: %s", path, error)


def _remove_path(path: Path) -> None:
    """Delete a temporary file or directory. Failure, as in a race with another run, is logged."""
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        log.debug("%s could not be removed: %s", path, error)
