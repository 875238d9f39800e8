"""The exceptions that the package raises deliberately, and helpers for their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A design, file or argument is invalid. The message names the value and the cause."""


class SettingError(InputError):
    """An InputError with the key path of the setting, which locates its line in a design file."""

    def __init__(self, cause: str, *key: str | int) -> None:
        super().__init__(cause, *key)
        self.cause, self.key = cause, key

    def __str__(self) -> str:
        parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in self.key)
        return f"{''.join(parts)[1:]}: {self.cause}" if self.key else self.cause

    def prefix_key(self, *prefix: str | int) -> "SettingError":
        return SettingError(self.cause, *prefix, *self.key)


class FitError(RuntimeError):
    """A method cannot be fitted to this sample. A study records the failure and continues."""


@contextmanager
def attribute_to_key(*key: str | int) -> Iterator[None]:
    """Re-raise any InputError from the block as a SettingError whose key path starts with `key`."""
    try:
        yield
    except SettingError as error:
        raise error.prefix_key(*key) from None
    except InputError as error:
        raise SettingError(str(error), *key) from None


SIMILARITY_CUTOFF = 0.7  # minimum difflib similarity ratio, from 0 to 1, for a suggestion
_SYNONYMS = {
    "binomial": "bernoulli",
    "binary": "bernoulli",
    "gaussian": "normal",
    "multinomial": "categorical",
    "ln": "log",
    "c_index": "harrell_c",
    "concordance": "harrell_c",
    "coxph": "cox",
}


def describe_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the message for an unknown `name`: the closest of `valid_names`, or else a list."""
    by_folded_name, folded_name = (
        {choice.casefold(): choice for choice in valid_names},
        name.casefold(),
    )
    suggestions = [word for word in [_SYNONYMS.get(folded_name, "")] if word in by_folded_name]
    suggestions += get_close_matches(
        folded_name, by_folded_name, n=1, cutoff=SIMILARITY_CUTOFF if len(folded_name) > 3 else 0.6
    )
    suggestions += [
        word for word in by_folded_name if len(folded_name) > 2 and folded_name in word.split("_")
    ]
    if suggestions:
        return f"unknown {kind} {name!r}; did you mean {by_folded_name[suggestions[0]]!r}?"
    choices = list(by_folded_name.values())
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"unknown {kind} {name!r}" + (f"; choose from {listed}" if choices else "")


def quote_value(value: object) -> str:
    """Format a user's value for a message: quoted, and truncated to 100 characters."""
    if isinstance(value, dict | list | tuple):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None:
        return "empty"
    text = str(value)
    return repr(text if len(text) <= 100 else text[:97] + "...")
