"""A user's R file, run as Rscript would run it in the design's directory.

Each file has an R process of its own in each worker, so its packages, options and random number
generator cannot affect another file's results.
"""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from nnsurv_sim.core.errors import attribute_to_key
from nnsurv_sim.core.plugins import UserFile, report_load_errors
from nnsurv_sim.methods.adapters.r_session import SERVER_SCRIPT, RObject, RSession, find_rscript

_STARTUP_FILES = (".Rprofile", ".Renviron")


class _RProgram(NamedTuple):
    key: tuple[Any, ...]
    session: RSession
    description: dict[str, Any]
    """The result of the action `load` in serve.R."""


_programs: dict[tuple[str, str], _RProgram] = {}
"""By file and directory, the version last used. Its fitted models keep an earlier one alive."""


class RSourceFile(UserFile):
    """`source` is FILE.R or FILE.R:function."""

    @classmethod
    def _split_source(cls, source: str) -> tuple[str, str]:
        file, _, name = source.rpartition(":")
        return (file, f":{name.strip()}") if file.lower().endswith(".r") else (source, "")

    def _discover_dependencies(self) -> Self:
        with attribute_to_key("method"):
            find_rscript()
        with report_load_errors("source", str):
            program = self._start_program(discover=True)
        helper_code = {k: text for k, [text] in dict(program.description["helper_code"]).items()}
        helpers = {name: str(Path(self.directory, name)) for name in helper_code} | self.helpers
        read_paths = {*(program.description["reads"] or ()), *self._find_startup_files()}
        loaded = self._with_dependencies(helpers, helper_code, read_paths)
        _programs[self.file, self.directory] = program._replace(key=loaded._get_program_key())
        return loaded

    def _find_startup_files(self) -> Iterator[str]:
        """R reads each from its working directory, or else from the home directory."""
        for name in _STARTUP_FILES:
            paths = os.path.join(self.directory, name), os.path.expanduser(f"~/{name}")
            yield from islice(filter(os.path.isfile, paths), 1)

    def find_package_versions(self) -> dict[str, str]:
        with report_load_errors("source", str):
            packages = self._get_program().description["packages"]
        return {name: version for name, [version] in sorted(packages.items())}

    def get_fingerprint(self) -> dict[str, Any]:
        lines = SERVER_SCRIPT.read_text("utf-8").splitlines()
        return super().get_fingerprint() | {"server": [k for k in lines if k.strip()[:1] != "#"]}

    def get_function_parameters(self, name: str) -> list[str] | None:
        """Return the parameters' names, or None if the file defines no function `name`."""
        return dict(self._get_program().description["parameters"]).get(name)

    def get_session(self) -> RSession:
        return self._get_program().session

    def call_function(
        self, function: str | RObject, /, *arguments: Any, seed: int, **keywords: Any
    ) -> Any:
        """Call a function after `set.seed(seed)`. An error in R raises FitError."""
        return self._send_call(function, arguments, keywords, seed, keep=False)

    def create_object(
        self, function: str, /, *arguments: Any, seed: int, **keywords: Any
    ) -> RObject:
        """Like `call_function`, but leave the result in R."""
        return self._send_call(function, arguments, keywords, seed, keep=True)

    def _send_call(
        self,
        function: str | RObject,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        seed: int,
        keep: bool,
    ) -> Any:
        sessions = [value.session for value in (function, *arguments) if isinstance(value, RObject)]
        return (sessions[0] if sessions else self.get_session()).send_request(
            "call",
            callee=function,
            positional=dict(enumerate(arguments)),
            keywords=keywords,
            seed=seed,
            keep=keep,
        )

    def _get_program(self) -> _RProgram:
        """Return the loaded file, restarting R if it has exited."""
        program = _programs.get((self.file, self.directory))
        if not (program and program.key == self._get_program_key() and program.session.is_usable):
            program = _programs[self.file, self.directory] = self._start_program(discover=False)
        return program

    def _start_program(self, *, discover: bool) -> _RProgram:
        session = RSession(self.directory, self.helper_code)
        description = session.send_request(
            "load",
            file=Path(self.file).name,
            code=self.code,
            helper_code=self.helper_code,
            discover=discover,
        )
        return _RProgram(self._get_program_key(), session, description)
