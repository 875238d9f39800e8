"""A study's output directory: its plan, its fit store, and tables that always match that plan.

Only files that nnsurv-sim wrote are moved or replaced. A hidden index records which they are.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from nnsurv_sim.core.errors import InputError
from nnsurv_sim.core.plugins import ARCHIVED_PLUGINS
from nnsurv_sim.results.atomic_io import (
    move_all_or_none,
    read_json_object,
    remove_stale_files,
    reserve_temporary_path,
    write_atomically,
)
from nnsurv_sim.results.migration import list_unindexed_joined_files, list_unindexed_study_files
from nnsurv_sim.results.plan import CorruptPlanError, Plan
from nnsurv_sim.results.store import Store
from nnsurv_sim.results.summary import join_c_index_tables
from nnsurv_sim.results.tables import ALWAYS_WRITTEN, REPORT_NAMES, TABLE_NAMES, Tables, write_csv

log = logging.getLogger(__name__)

ARCHIVE_DIRECTORY = "previous"
SIZE_ARCHIVE_DIRECTORY = "size"
"""Holds the design of `size`, since `run` may have archived another version of it."""
_EDITED_MESSAGE = "Files in %s that were changed after they were written are now in %s."

FileIndex = dict[str, list[str]]
"""By relative path: the checksums of the contents last written there, and being written."""


class OwnedFiles:
    """One set of outputs, such as a study's tables and report, indexed in `.<name>.json`."""

    def __init__(
        self,
        directory: Path,
        name: str,
        list_unindexed: Callable[[Path], Iterable[str]] = lambda _: (),
    ) -> None:
        """`list_unindexed` returns the outputs in a directory that has no index."""
        self.directory = directory
        self._index_path = directory / f".{name}.json"
        self._list_unindexed = list_unindexed

    def _read_index(self) -> FileIndex:
        if not (index := read_json_object(self._index_path)):
            return {name: [] for name in self._list_unindexed(self.directory)}
        return {name: checksums for name, checksums in index.items() if _is_valid_output_name(name)}

    def _write_index(self, index: FileIndex) -> None:
        write_atomically(self._index_path, json.dumps(index, indent=1).encode())

    def list_names(self) -> list[str]:
        return [name for name in self._read_index() if (self.directory / name).is_file()]

    def require_no_conflicts(self, names: Iterable[str]) -> None:
        """Raise InputError if any of `names` exists and is not in the index."""
        for name in names:
            # Checked twice: a concurrent run may move it between the file check and the index read.
            if self._is_external(name) and self._is_external(name):
                raise InputError(
                    f"{self.directory / name} is not a file that nnsurv-sim wrote, and the results "
                    "would replace it; move it, or choose another --out"
                )

    def find_conflict(self, names: Iterable[str]) -> str | None:
        return next(filter(self._is_external, names), None)

    def _is_external(self, name: str) -> bool:
        return (self.directory / name).exists() and name not in self._read_index()

    def replace_files(self, staged: Path, last_name: str) -> None:
        """Move all files under `staged` into the directory, or none. `last_name` is moved last."""
        paths = sorted(path for path in staged.rglob("*") if path.is_file())
        new_checksums = {
            path.relative_to(staged).as_posix(): _compute_checksum(path) for path in paths
        }
        self.require_no_conflicts(new_checksums)
        self._require_movable()
        index = self._read_index()
        self.archive_files(
            [name for name in new_checksums if self._was_edited(name, index)], _EDITED_MESSAGE
        )
        self._write_index(
            index
            | {name: [*index.get(name, ())[-2:], new_checksums[name]] for name in new_checksums}
        )
        with reserve_temporary_path(self.directory) as backup:
            moves = []
            for name in sorted(new_checksums, key=lambda name: name == last_name):
                moves += [
                    (self.directory / name, backup / name),
                    (staged / name, self.directory / name),
                ]
            move_all_or_none(moves)
        remove_stale_files(self.directory)

    def _require_movable(self) -> None:
        """Fail early if a file is open: Windows then rejects even a rename to the same name."""
        move_all_or_none(
            [(self.directory / name, self.directory / name) for name in self.list_names()]
        )

    def _was_edited(self, name: str, index: FileIndex) -> bool:
        checksums = index.get(name)
        try:
            return bool(checksums and _compute_checksum(self.directory / name) not in checksums)
        except FileNotFoundError:
            return False

    def archive_files(
        self, names: Sequence[str], message: str, copy_path: Path | None = None
    ) -> None:
        """Move `names` to previous/<their date>/, and copy `copy_path` there.

        `message` is logged with the source and target directories as its arguments.
        """
        paths = [self.directory / name for name in names]
        existing_paths = [path for path in (*paths, copy_path) if path and path.exists()]
        if not existing_paths:
            return
        self._require_movable()
        index = self._read_index()
        try:
            # Named after an old file's date, so that shards which start together agree on it.
            modified_time = datetime.fromtimestamp(existing_paths[-1].stat().st_mtime)
            target = self.directory / ARCHIVE_DIRECTORY / f"{modified_time:%Y-%m-%d_%H%M%S.%f}"[:-3]
            self._write_index(index)
            move_all_or_none([(self.directory / name, target / name) for name in names])
            target.mkdir(parents=True, exist_ok=True)
            OwnedFiles(target, self._index_path.stem[1:])._extend_index(
                {n: index.get(n, []) for n in names}
            )
            if copy_path and copy_path.exists():
                shutil.copyfile(copy_path, target / copy_path.name)
            self._write_index(
                {name: checksums for name, checksums in index.items() if name not in names}
            )
        except FileNotFoundError as error:
            log.debug("A concurrent run or shard is archiving the same files: %s", error)
            return
        try:
            (self.directory / "figures").rmdir()
        except OSError as error:  # it is absent, or holds a user's files
            log.debug("The figures directory was not removed: %s", error)
        log.warning(message, self.directory, target)

    def _extend_index(self, entries: FileIndex) -> None:
        self._write_index(self._read_index() | entries)


def _is_valid_output_name(name: str) -> bool:
    name = name.removeprefix(f"{SIZE_ARCHIVE_DIRECTORY}/")
    is_plugin = re.fullmatch(rf"{ARCHIVED_PLUGINS}(/(?!\.\.(/|$))[^/\\:]+)+", name)
    return bool(is_plugin or re.fullmatch(r"(figures/)?\w[\w.]*", name))


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


PLAN_FILE, JOINED_FILE, MANIFEST_FILE = "plan.json", "studies.json", "manifest.json"
_NOT_EXTENDED_MESSAGE = "This run does not extend the earlier results in %s, so they are now in %s."
_STALE_REPORT_MESSAGE = "Report files in %s that show earlier tables are now in %s."


def require_distinct_names(names: Sequence[str]) -> None:
    """Raise InputError if two study names are equal ignoring case, as many file systems do."""
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise InputError(f"name: {count} studies are called {name!r}; each needs its own name")


class StudyDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        # An archive under previous/ uses the fit store of its study.
        parent = path.absolute().parent
        is_archive = parent.name == ARCHIVE_DIRECTORY and (parent.parent / PLAN_FILE).exists()
        self.files = OwnedFiles(path, "tables", list_unindexed_study_files)
        self.store = Store((parent.parent if is_archive else path) / "work")

    def load_plan(self) -> Plan:
        if not (self.path / PLAN_FILE).is_file():
            raise InputError(
                f"{self.path}: no stored study here; "
                "give a study's directory, such as results/design3"
            )
        return Plan.load(self.path / PLAN_FILE)

    def load_plan_if_valid(self) -> Plan | None:
        try:
            return (
                Plan.load(self.path / PLAN_FILE) if os.path.isfile(self.path / PLAN_FILE) else None
            )
        except CorruptPlanError:
            return None

    def get_submission_plan_path(self, submission: str) -> Path:
        return self.path / "slurm" / submission / PLAN_FILE

    @classmethod
    def from_submission_plan(cls, plan_path: Path) -> "StudyDirectory":
        submissions = plan_path.resolve().parent.parent
        if submissions.name != "slurm":
            raise InputError(
                f"{plan_path}: `submit` saves its plans under a study's slurm/ directory"
            )
        return cls(submissions.parent)

    def require_no_conflicts(self, *, report: bool) -> None:
        """Raise InputError, before any fit, if the results would overwrite a user's file."""
        # Checked in this order, as a concurrent run creates work/ and then plan.json.
        is_unreadable = (self.path / PLAN_FILE).exists() and self.load_plan_if_valid() is None
        if is_unreadable and not self.store.directory.is_dir():
            self.files.require_no_conflicts([PLAN_FILE])
        tables = [f"{name}.csv" for name in ALWAYS_WRITTEN]
        self.files.require_no_conflicts([*tables, MANIFEST_FILE, *(REPORT_NAMES if report else ())])

    def make_writable(self) -> None:
        for directory in (self.path, self.store.directory):
            require_writable(directory)

    def activate_plan(self, plan: Plan) -> None:
        """Save `plan` as the study's plan, after archiving any tables that it does not extend."""
        old = self.load_plan_if_valid()
        if old == plan:
            return
        if old is None or not plan.extends(old):
            # The plan is copied, not moved, so that the directory always has one.
            self.files.archive_files(
                self.files.list_names(), _NOT_EXTENDED_MESSAGE, copy_path=self.path / PLAN_FILE
            )
            if self.path.name in read_json_object(self.path.parent / JOINED_FILE):
                joined = get_joined_files(self.path.parent)
                joined.archive_files(joined.list_names(), _NOT_EXTENDED_MESSAGE)
        plan.save(self.path / PLAN_FILE)

    @contextlib.contextmanager
    def stage_tables(self, plan: Plan) -> Iterator[Path]:
        """Yield a staging directory, whose files replace the study's outputs on exit."""
        with reserve_temporary_path(self.path) as staged:
            staged.mkdir()
            yield staged
            self.activate_plan(plan)  # a concurrent run may have saved another plan
            self._stage_archive(plan, staged)
            _commit_staged_files(staged, self.files, MANIFEST_FILE)

    def _stage_archive(self, plan: Plan, staged: Path) -> None:
        """Write the design and its plug-ins, unless the user keeps the originals in their place."""
        if name := self.files.find_conflict(plan.archive):
            log.warning("%s is your own file, so the design is not copied there.", self.path / name)
            return
        stage_text_files(plan.archive, staged)


def stage_text_files(texts: dict[str, str], staged: Path) -> None:
    """Write each text at its relative path under `staged`."""
    for name in filter(_is_valid_output_name, texts):
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).write_text(texts[name], "utf-8", newline="\n")


@contextlib.contextmanager
def stage_joined_files(out: Path) -> Iterator[Path]:
    """Like `StudyDirectory.stage_tables`, for the outputs that combine several studies."""
    with reserve_temporary_path(out) as staged:
        staged.mkdir()
        yield staged
        files = get_joined_files(out)
        old, new = read_json_object(out / JOINED_FILE), read_json_object(staged / JOINED_FILE)
        if not old or any(new.get(name, {}).get("plan") != old[name]["plan"] for name in old):
            files.archive_files(files.list_names(), _NOT_EXTENDED_MESSAGE)
        _commit_staged_files(staged, files, JOINED_FILE)


def write_joined_files(plans: Sequence[Plan], studies: Sequence[Tables], directory: Path) -> None:
    write_csv(join_c_index_tables(studies), directory / "c_index.csv")
    metadata = {
        plan.name: {
            "plan": plan.compute_identity(),
            "replicates_done": sum(tables.replicates_done),
        }
        for plan, tables in zip(plans, studies, strict=True)
    }
    (directory / JOINED_FILE).write_text(json.dumps(metadata, indent=1) + "\n")


def require_writable(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # Not tempfile: on Windows it retries almost indefinitely in a read-only directory.
        with reserve_temporary_path(directory) as probe:
            probe.write_bytes(b"?")
    except OSError as error:
        raise InputError(f"{directory}: cannot write here: {error.strerror}") from None


def write_tables(tables: Tables, directory: Path) -> None:
    for name in TABLE_NAMES:
        table = getattr(tables, name)
        if len(table) or name in ALWAYS_WRITTEN:
            write_csv(table, directory / f"{name}.csv")
    manifest = json.dumps(tables.manifest, indent=1, ensure_ascii=False)
    (directory / MANIFEST_FILE).write_text(manifest + "\n", encoding="utf-8", newline="\n")


def get_joined_files(out: Path) -> OwnedFiles:
    return OwnedFiles(out, "joined", list_unindexed_joined_files)


def _commit_staged_files(staged: Path, files: OwnedFiles, last_name: str) -> None:
    """Replace `files` with those in `staged`, and archive report files that are out of date.

    `last_name` is the metadata file that describes the others.
    """
    compared_names = ("c_index.csv", last_name)  # a retry of failed fits changes only the first
    try:
        if any(
            (files.directory / k).read_bytes() != (staged / k).read_bytes() for k in compared_names
        ):
            files.archive_files(
                [k for k in files.list_names() if not (staged / k).exists()], _STALE_REPORT_MESSAGE
            )
    except FileNotFoundError as error:
        log.debug("There are no earlier tables to compare with: %s", error)
    files.replace_files(staged, last_name)
