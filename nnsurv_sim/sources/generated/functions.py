"""The user's data-generating function: its settings, and calls of it in Python or R."""

import copy
import inspect
import re
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from numpy.random import Generator
from pydantic import Field, model_validator

from nnsurv_sim.core.errors import FitError, InputError, SettingError
from nnsurv_sim.core.plugins import PythonFile, UserFile, report_load_errors
from nnsurv_sim.methods.adapters.r_file import RSourceFile

DEFAULT_FUNCTION = "generate_data"


class UserGenerator(UserFile):
    source: str
    """FILE.py:function or FILE.R:function, relative to the design file."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the function."""

    @property
    def function_name(self) -> str:
        return self.member_name or DEFAULT_FUNCTION

    def describe_location(self) -> str:
        """Return the function's name, its file and the line of its definition."""
        name = re.escape(self.function_name)
        match = re.search(rf"^(def +{name}\b|{name} *(<-|=))", self.code, re.MULTILINE)
        line = f", line {self.code.count(chr(10), 0, match.start()) + 1}" if match else ""
        return f"{self.function_name} ({Path(self.file).name}{line})"

    @abstractmethod
    def generate_data(self, n_train: int, n_test: int, rng: Generator) -> Any:
        """Return the function's result. Raise InputError, with the line, if the function fails."""

    @abstractmethod
    def call_returned_function(self, function: Any, *arguments: Any) -> Any:
        """Call a function that `generate_data` returned. Raise InputError if it fails."""


def _draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**31 - 1))


class PythonGenerator(PythonFile, UserGenerator):
    kind: ClassVar[str] = "function"
    example: ClassVar[str] = f"my_study.py:{DEFAULT_FUNCTION}"

    @model_validator(mode="after")
    def _validate_signature(self) -> Self:
        self.validate_member()
        expected = f"{self.member_name} must take (n_train, n_test, rng) and the options"
        with report_load_errors(
            "options" if self.options else "source", lambda error: f"{expected}: {error}"
        ):
            inspect.signature(self.load_member()).bind("n_train", "n_test", "rng", **self.options)
        return self

    def generate_data(self, n_train: int, n_test: int, rng: Generator) -> Any:
        options = copy.deepcopy(self.options)
        return self._call_isolated(
            _draw_seed(rng), lambda: self.load_member()(n_train, n_test, rng, **options)
        )

    def call_returned_function(self, function: Any, *arguments: Any) -> Any:
        return self._call_isolated(0, lambda: function(*arguments))

    def _call_isolated(self, seed: int, call: Any) -> Any:
        with self.isolate_call(seed):
            try:
                return call()
            except MemoryError:
                raise
            except (Exception, SystemExit) as error:
                raise InputError(self.describe_error(error)) from None


class RGenerator(RSourceFile, UserGenerator):
    """R's own generator is seeded. A parameter `rng` gets the seed, and `options` all options."""

    @model_validator(mode="after")
    def _validate_signature(self) -> Self:
        name, parameters = self.function_name, self.get_function_parameters(self.function_name)
        if parameters is None:
            raise SettingError(f"defines no function {name}(n_train, n_test, ...)", "source")
        for option in () if {"...", "options"} & {*parameters} else self.options:
            if option not in parameters:
                raise SettingError(f"{name} has no such parameter", "options", option)
        return self

    def generate_data(self, n_train: int, n_test: int, rng: Generator) -> Any:
        parameters, seed = self.get_function_parameters(self.function_name) or (), _draw_seed(rng)
        keywords = {"options": self.options} if "options" in parameters else self.options
        keywords = keywords | ({"rng": seed} if "rng" in parameters else {})
        return self._call_in_r(self.function_name, (n_train, n_test), keywords, seed)

    def call_returned_function(self, function: Any, *arguments: Any) -> Any:
        return self._call_in_r(function, arguments, {}, 0)

    def _call_in_r(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], seed: int
    ) -> Any:
        try:
            return self._send_call(function, arguments, keywords, seed, keep=False)
        except FitError as error:
            raise InputError(str(error)) from None
