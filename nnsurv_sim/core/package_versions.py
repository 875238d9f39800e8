"""The versions of the installed Python packages behind a set of imports."""

import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata

_REQUIREMENT_NAME = re.compile(r"[\w.-]+")


def find_package_versions(module_names: Iterable[str]) -> dict[str, str]:
    """Return the version of each distribution that provides a module, and of its requirements."""
    top_level_names = {name.partition(".")[0] for name in module_names} - sys.stdlib_module_names
    pending = [package for name in top_level_names for package in _list_providers(name)]
    versions: dict[str, str] = {}
    while pending:
        name = re.sub(r"[-_.]+", "-", pending.pop()).lower()
        if name not in versions and (distribution := _find_distribution(name)):
            versions[name] = distribution.version
            pending += [
                match[0]
                for requirement in distribution.requires or ()
                if "extra" not in requirement.partition(";")[2]
                and (match := _REQUIREMENT_NAME.match(requirement))
            ]
    return dict(sorted(versions.items()))


def _find_distribution(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None) if name else None


def _list_providers(module_name: str) -> list[str]:
    """Most modules have their distribution's name, which avoids reading every file list."""
    distribution = _find_distribution(module_name)
    if distribution and distribution.locate_file(module_name).exists():  # type: ignore[attr-defined]
        return [module_name]
    return _index_providers(tuple(sys.path)).get(module_name, [module_name])


@cache
def _index_providers(search_path: tuple[str, ...]) -> dict[str, list[str]]:
    """`search_path` is `sys.path`, and only keys the cache."""
    return dict(metadata.packages_distributions())
