"""The copy of a design and its plug-ins that a results directory holds. Tables are not copied."""

import hashlib
from pathlib import Path
from typing import Any

import yaml

from nnsurv_sim.core.plugins import (
    ARCHIVED_DESIGN,
    ARCHIVED_PLUGINS,
    ArchiveSettings,
    UserFile,
    find_user_files,
)
from nnsurv_sim.core.settings import PlainScalar
from nnsurv_sim.design.study import Study


def build_archive(study: Study, has_coefficients: bool) -> dict[str, str]:
    """Return each file's text by its path in the results, with the command line's overrides.

    `has_coefficients` says whether a method of this run estimates any of `true_coefficients`.
    """
    if study.document is None:
        return {}
    document = {"name": study.name, "seed": study.seed, "replicates": study.replicates}
    document |= {key: value for key, value in study.document.items() if key not in document}
    if isinstance(entries := document["methods"], list) and len(entries) > len(study.methods):
        document["methods"] = [entries[method.position] for method in study.methods]
        document["references"] = list(study.references)
        if not has_coefficients:
            document.pop("true_coefficients", None)
    archive = ArchiveSettings(directory=str(study.directory))
    options = [method.spec.all_options for method in study.methods]
    data = [scenario.data for scenario in study.scenarios]
    files = _copy_plugins(list(find_user_files([options, study.metrics, data])), archive)
    if files or study.list_files():
        document["archive"] = archive.model_dump(exclude_defaults=True)
    text = yaml.dump(document, None, _Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return {ARCHIVED_DESIGN: text} | files


def _copy_plugins(plugins: list[UserFile], archive: ArchiveSettings) -> dict[str, str]:
    """Return the text of each copy by its path, and record the copies in `archive`."""
    files = {}
    for plugin in plugins:
        texts = {plugin.helpers[name]: text for name, text in plugin.helper_code.items()}
        for path, text in ({plugin.file: plugin.code} | texts).items():
            name = archive.get_relative_path(path)
            archive.copies[name] = _choose_copy_path(name)
            files[archive.copies[name]] = text
        for name, path in plugin.helpers.items():
            helpers = archive.helpers.setdefault(archive.get_relative_path(plugin.file), {})
            helpers[name] = archive.get_relative_path(path)
    return files


def _choose_copy_path(name: str) -> str:
    """Keep the layout under the design's directory; a file elsewhere gets its own directory."""
    if Path(name).anchor or name.startswith("../"):
        name = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}/{Path(name).name}"
    return f"{ARCHIVED_PLUGINS}/{name}"


class _Dumper(yaml.SafeDumper):
    """Writes a scalar with quotes if and only if it was read with them, which decides its type."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_plain(self, text: PlainScalar) -> yaml.ScalarNode:
        tag = self.resolve(yaml.ScalarNode, str(text), (True, False))
        return self.represent_scalar(tag, str(text))

    def represent_quoted(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"')

    def represent_plain_keys(self, mapping: dict[str, Any]) -> yaml.MappingNode:
        pairs = [(PlainScalar(key), value) for key, value in mapping.items()]
        return self.represent_mapping("tag:yaml.org,2002:map", pairs)


_Dumper.add_representer(PlainScalar, _Dumper.represent_plain)
_Dumper.add_representer(str, _Dumper.represent_quoted)
_Dumper.add_representer(dict, _Dumper.represent_plain_keys)
