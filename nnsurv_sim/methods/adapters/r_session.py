"""An R subprocess that runs serve.R, and the encoding of the values that it exchanges.

A value is a header of two doubles, its type and length, and then its content. R never evaluates
it as code. Values pass through pipes, so a killed process leaves no patients' data in a file.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnsurv_sim.core.clock import add_cpu_time
from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import FitError, InputError

SERVER_SCRIPT = Path(__file__).with_name("serve.R")
_NULL, _LOGICAL, _NUMERIC, _RAW, _CHARACTER = range(1, 6)
_LIST, _FRAME, _FACTOR, _MATRIX, _OBJECT = range(6, 11)


def find_rscript() -> str:
    if not (path := shutil.which("Rscript")):
        raise InputError("needs R: install it, and put Rscript on the PATH")
    return path


class NumericFrame(dict[str, Floats]):
    """Columns by name, which R receives as a data frame. It is quicker to build than pandas'."""


class RObject:
    """A reference to a value that stays in R, such as a fitted model or a function."""

    def __init__(self, session: "RSession", number: int) -> None:
        self.session, self.number = session, number
        weakref.finalize(self, session.released_numbers.append, number)


class RSession:
    """The process ends when this object is collected, or when its standard input closes."""

    def __init__(self, working_directory: str, files: Mapping[str, str]) -> None:
        """If `working_directory` is absent, R runs in a new one with `files` (path: text)."""
        self._directory = Path(tempfile.mkdtemp(prefix="nnsurv-r-")).resolve()
        if not os.path.isdir(working_directory):
            working_directory = str(self._directory)
            for name, text in files.items():
                if (path := (self._directory / name).resolve()).is_relative_to(self._directory):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text, "utf-8")
        self._process = subprocess.Popen(
            [find_rscript(), str(SERVER_SCRIPT), str(self._directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=working_directory,
            env=os.environ | {"TMPDIR": str(self._directory), "LANGUAGE": "en"},
        )
        self._owner_pid = os.getpid()
        self._close = weakref.finalize(self, _end_process, self._process, self._directory)
        self.released_numbers: list[int] = []
        """Collected `RObject`s, which R deletes at the next request."""

    @property
    def is_usable(self) -> bool:
        return self._owner_pid == os.getpid() and self._process.poll() is None

    def send_request(self, action: str, **arguments: Any) -> Any:
        """Run `action` in R and return its result. Errors raise FitError; warnings are reissued."""
        if not self.is_usable:
            raise FitError(f"R ended with status {self._process.poll()}")
        released = [self.released_numbers.pop() for _ in range(len(self.released_numbers))]
        request = {"action": action, "arguments": arguments, "released": released}
        content = b"".join(_encode_value(request))
        try:
            response = io.BytesIO(self._exchange_bytes(content))
        except BaseException:  # the next request would get this one's response
            self._close()
            raise
        seconds, error_messages, warning_messages = self._decode_value(response)
        add_cpu_time(seconds[0])
        if error_messages:
            raise FitError(error_messages[0])
        for message in warning_messages:
            warnings.warn(message, stacklevel=1)
        return self._decode_value(response)

    def _exchange_bytes(self, request: bytes) -> bytes:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        with contextlib.suppress(OSError):  # R has ended, which reading reports
            stdin.write(request)
            stdin.flush()
        for line in stdout:
            if line.strip() == self._directory.name.encode():
                high, low = (np.frombuffer(stdout.readline().strip(), np.uint8) for _ in range(2))
                return (high << 4 | low & 15).tobytes()
            sys.stderr.write(line.decode("utf-8", "replace") if line.strip() else "")
        raise FitError(f"R ended with status {self._process.wait()}")

    def _decode_value(self, stream: IO[bytes]) -> Any:
        """A vector is an array, or a list of strings; a list is a dict if it has names."""
        kind, length = map(int, np.frombuffer(stream.read(16)))
        if kind == _NULL:
            return None
        if kind == _OBJECT:
            return RObject(self, length)
        if kind == _RAW:
            return stream.read(length)
        if kind == _NUMERIC:
            return np.frombuffer(stream.read(8 * length)).copy()
        if kind == _CHARACTER:
            texts = (self._decode_value(stream) for _ in range(length))
            return [None if text is None else text.decode("utf-8", "replace") for text in texts]
        if kind == _MATRIX:
            shape, values = self._decode_value(stream), self._decode_value(stream)
            return np.reshape(values, shape.astype(int), order="F")
        names = self._decode_value(stream)
        if kind == _FACTOR:
            import pandas as pd

            codes = np.nan_to_num(self._decode_value(stream)).astype(int) - 1
            return pd.Categorical.from_codes(codes, names)
        items = [self._decode_value(stream) for _ in range(length)]
        if kind == _FRAME:
            import pandas as pd

            columns = [item[:, 0] if np.shape(item)[1:] == (1,) else item for item in items]
            return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
        return dict(zip(names, items, strict=True)) if names and all(names) else items


def _end_process(process: "subprocess.Popen[bytes]", directory: Path) -> None:
    process.kill()
    process.communicate()
    shutil.rmtree(directory, ignore_errors=True)


def _encode_value(value: Any) -> Iterator[bytes]:
    if value is None:
        yield _encode_header(_NULL, 0)
    elif isinstance(value, RObject):
        yield _encode_header(_OBJECT, value.number)
    elif isinstance(value, bytes):
        yield from (_encode_header(_RAW, len(value)), value)
    elif isinstance(value, Mapping):
        kind = _FRAME if isinstance(value, NumericFrame) else _LIST
        yield from _encode_list(kind, list(map(str, value)), list(value.values()))
    elif hasattr(value, "columns"):
        columns = [_convert_column(column) for _, column in value.items()]
        yield from _encode_list(_FRAME, list(map(str, value.columns)), columns)
    elif hasattr(value, "categories"):
        yield _encode_header(_FACTOR, len(value))
        yield from _encode_value(list(map(str, value.categories)))
        yield from _encode_value(value.codes + 1.0)
    elif isinstance(value, np.ndarray):
        yield _encode_header(_LOGICAL if value.dtype == bool else _NUMERIC, len(value))
        yield value.astype(float).tobytes()
    elif not isinstance(value, list | tuple):
        yield from _encode_value([value.item() if isinstance(value, np.generic) else value])
    elif value and all(isinstance(item, str) for item in value):
        yield _encode_header(_CHARACTER, len(value))
        for text in value:
            yield from _encode_value(text.encode())
    elif all(isinstance(item, int | float) for item in value):
        yield from _encode_value(np.array(value))
    else:
        yield from _encode_list(_LIST, [], value)


def _convert_column(column: Any) -> Any:
    """Return a DataFrame's column as an array of numbers, or else as a Categorical."""
    return column.to_numpy() if column.dtype.kind in "biuf" else column.astype("category").array


def _encode_header(kind: int, length: int) -> bytes:
    return np.array([kind, length], float).tobytes()


def _encode_list(
    kind: int, names: list[str], items: list[Any] | tuple[Any, ...]
) -> Iterator[bytes]:
    yield _encode_header(kind, len(items))
    for part in (names or None, *items):
        yield from _encode_value(part)
