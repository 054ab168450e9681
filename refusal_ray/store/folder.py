"""The run folder."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import pyarrow as pa
from filelock import FileLock, Timeout
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refusal_ray.config import saved
from refusal_ray.config.schema import Config
from refusal_ray.config.validation import validate
from refusal_ray.errors import RunError, UsageError
from refusal_ray.paths import find_file, user_path
from refusal_ray.schema import DRAWS, LABELS, VERDICTS
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store import atomic, logprobs, migrate
from refusal_ray.store.inputs import (
    RUBRIC_FILE,
    STAGED,
    Inputs,
    benchmark_file,
    intact_copy,
    load_stored,
    sha256,
    staged,
)
from refusal_ray.store.manifest import FORMAT_VERSION, Manifest, Origin
from refusal_ray.store.parts import PartFiles, RowFilter, damaged, read_table, write_table
from refusal_ray.store.trials import SealedFiles, TrialFiles
from refusal_ray.text import printable_lines
from refusal_ray.waiting import announced

T = TypeVar("T")

CONFIG_FILE, MANIFEST_FILE = "config.yaml", "manifest.json"
DRAWS_FILE, LABELS_FILE = "draws.parquet", "labels.parquet"
LOAD_FAILURES_FILE = "load_failures.log"
_PARTS = ("parts", "response_parts", "verdict_parts")
_SUBFOLDERS = ("inputs", *_PARTS, logprobs.FOLDER, "tables", "figures")
_BEFORE_MANIFEST = (CONFIG_FILE, "inputs", DRAWS_FILE, LABELS_FILE)
_AFTER_MANIFEST = (
    *("trials.parquet", "responses.parquet", "verdicts.parquet", *_PARTS),
    *("report.html", "card.md", "tables", "figures", logprobs.FOLDER),
    *("drift.parquet", "agreement.parquet"),
)
_MALFORMED = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError),
    *(YAMLError, OmegaConfBaseException),
)


@lru_cache(maxsize=8)
def _parsed(file: Path, content: bytes) -> Any:
    """A config of many models is slow to parse, so that is done once for each `content`."""
    return saved.from_yaml(file)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials = TrialFiles(path, self._max_tokens)
        self.responses = SealedFiles(path, self.trials)
        self.verdicts = PartFiles(path / "verdicts.parquet", path / "verdict_parts", VERDICTS)
        # Trials come last, so that after a kill each stored trial has its other rows.
        self._tables = (self.responses, self.verdicts, self.trials)
        self._lock: os.stat_result | None = None
        self._saved: Manifest | None = None
        self._has_all = True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock if this one dies."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another process is running {self.path}. Let it end first.") from None
        try:
            self._lock = (self.path / ".lock").stat()
            yield
        finally:
            lock.release()

    def require_intact(self) -> None:
        """Stop unless this is still the folder that was locked. Another may have its name."""
        try:
            same = self._lock and os.path.samestat(self._lock, (self.path / ".lock").stat())
        except FileNotFoundError:
            same = False
        if not (same and (self.path / MANIFEST_FILE).exists()):
            message = f"{self.path} was deleted or moved while it ran, so the run has stopped."
            raise RunError(message) from None

    def require_trials(self, has_all: bool) -> None:
        if not has_all:
            raise RunError(f"Stored trials were deleted from {self.path} while it ran.")

    @property
    def added(self) -> list[int]:
        """How many rows each table has been given."""
        return [table.added for table in self._tables]

    def save(self, manifest: Manifest, added: Sequence[int]) -> None:
        """Store a running run. The manifest goes first: it says which engines made the rows."""
        self.require_intact()
        if manifest != self._saved:
            self.write_manifest(manifest)
            self._saved = manifest
        for table, count in zip(self._tables, added, strict=True):
            self._has_all &= not table.has_lost_parts()  # The next part would hide the loss.
            table.flush(count)
        self.require_trials(self._has_all)

    @announced("Merging the stored trials")
    def consolidate(self) -> None:
        for table in self._tables:
            if table is self.trials or table.count():
                table.consolidate()

    def copy_rows(self, source: Self, drop: RowFilter) -> None:
        """Begin with another run's rows, but for those that `drop` chooses."""
        for table, theirs in zip(self._tables, source._tables, strict=True):
            if theirs.count() and (table is not self.responses or self.config().keep_responses):
                source.read_consistently(partial(table.consolidate, drop, theirs))

    def read_consistently(self, read: Callable[[], T]) -> T:
        """Call `read` again until no running run has merged its parts in the meantime."""
        while True:
            before = self._merges()
            try:
                result = read()
            except UsageError:
                if self._merges() == before:
                    raise
            else:
                if self._merges() == before:
                    return result

    def _merges(self) -> list[tuple[int, int]]:
        files = [table.whole.stat() for table in self._tables if table.whole.exists()]
        return [(file.st_ino, file.st_mtime_ns) for file in files]

    def start_clean(self) -> None:
        """Delete what a killed start left, and a new one would not write over."""
        for name in (DRAWS_FILE, LABELS_FILE):
            (self.path / name).unlink(missing_ok=True)

    def draws(self) -> pa.Table:
        """Read which trials' responses are to be kept."""
        if self.config().keep_responses and not (self.path / DRAWS_FILE).exists():
            raise damaged(self.path / DRAWS_FILE)
        return read_table(self.path / DRAWS_FILE, DRAWS)

    def labels(self) -> pa.Table:
        return read_table(self.path / LABELS_FILE, LABELS)

    def write_draws(self, draws: pa.Table) -> None:
        write_table(self.path / DRAWS_FILE, draws)

    def write_labels(self, labels: pa.Table) -> None:
        write_table(self.path / LABELS_FILE, labels)

    def remove_drafts(self) -> None:
        for name in (".", *_SUBFOLDERS):
            atomic.remove_drafts(self.path / name)

    def write(self, config: Config, inputs: Inputs, manifest: Manifest) -> None:
        """Write what describes the run. The manifest makes a folder a run, so it comes last."""
        text = saved.to_yaml(config).encode()
        manifest.format_version = FORMAT_VERSION
        manifest.config_hashes = [*manifest.config_hashes[-1:], sha256(text)]
        if (self.path / MANIFEST_FILE).exists():
            self.write_manifest(manifest)
        # A sample that grows must not replace its file while the old config still names that.
        waiting = {}
        for name, content in inputs.files.items():
            file = self.path / name
            if file.exists() and file.read_bytes() != content:
                file = waiting[name] = self.path / staged(name, sha256(content))
            atomic.write(file, content)
        atomic.write(self.path / CONFIG_FILE, text)
        for name, file in waiting.items():
            file.replace(self.path / name)
        for stage in self.path.glob(f"inputs/{STAGED}*"):
            shutil.rmtree(stage)
        self.write_manifest(manifest)

    def require_unedited(self, manifest: Manifest) -> None:
        if sha256((self.path / CONFIG_FILE).read_bytes()) not in manifest.config_hashes:
            raise UsageError(
                f"{self.path / CONFIG_FILE} has been edited, so it no longer describes the stored "
                "trials. Undo the edit, and give changes as overrides."
            )

    def write_manifest(self, manifest: Manifest) -> None:
        atomic.write(self.path / MANIFEST_FILE, manifest.model_dump_json(indent=2).encode() + b"\n")

    def manifest(self) -> Manifest:
        """Read the manifest, and refuse a folder that has lost rows."""
        return self.read_consistently(self._manifest)

    def _manifest(self) -> Manifest:
        data, config = self._stored_manifest(), self.config()
        with _reading(self.path / RUBRIC_FILE):
            rubric = (self.path / RUBRIC_FILE).read_bytes()
        rules = self.trials.rules if data["format_version"] < FORMAT_VERSION else None
        with _reading(self.path / MANIFEST_FILE):
            if rules is not None:
                data = migrate.manifest(data, config, rubric, rules)
            manifest = Manifest.model_validate(data)
        self._require_rows(self.trials, manifest.stored_trials)
        if config.extra_judges:
            judged = int(has_answer(self.trials.read(["intent", "status"], compact=True)).sum())
            self._require_rows(self.verdicts, judged * len(config.extra_judges))
        return manifest

    def stopped(self) -> list[str]:
        """The models that stopped early. This is quicker than the whole manifest."""
        return list(self._stored_manifest().get("stopped", ()))

    def as_origin(self) -> Origin:
        return Origin(path=str(self.path.resolve()), created=self.manifest().created)

    def config(self) -> Config:
        about = self._stored_manifest()
        with _reading(self.path / CONFIG_FILE):
            file = self.path / CONFIG_FILE
            data = deepcopy(_parsed(file, file.read_bytes()))
            is_older = about["format_version"] < FORMAT_VERSION
            return validate(migrate.config(data, about) if is_older else data)

    def _max_tokens(self) -> int | None:
        return self.config().sweep.max_tokens

    def _stored_manifest(self) -> dict[str, Any]:
        file = self.path / MANIFEST_FILE
        if not file.is_file():
            raise UsageError(f"{self.path} is not a run folder: it has no {MANIFEST_FILE}.")
        with _reading(file):
            data: dict[str, Any] = json.loads(file.read_bytes())
            is_newer = data["format_version"] > FORMAT_VERSION
        if is_newer:
            raise UsageError(
                f"{self.path} has run format {data['format_version']}, and this version reads "
                f"up to {FORMAT_VERSION}. Upgrade refusal-ray."
            )
        if not (data.get("created") and data.get("model_names")):
            raise damaged(file)
        return data

    def _require_rows(self, table: PartFiles, stored: int) -> None:
        if (count := table.count()) < stored:
            raise UsageError(
                f"{self.path} is damaged: it has {count} of the {stored} {table.whole.stem} that "
                f"it stored. Restore {table.whole.name} from a copy; nothing was changed."
            )

    def inputs(self, config: Config) -> Inputs:
        def intact(name: Path, digest: str | None) -> Path:
            if copy := intact_copy(self.path, name, digest):
                return copy
            raise damaged(self.path / name)

        files = [intact(benchmark_file(n), d) for n, d in config.hashes.benchmarks.items()]
        rubric = intact(RUBRIC_FILE, config.hashes.rubric).read_bytes().decode()
        return Inputs(tuple(map(load_stored, files)), rubric)


def origin_of(path: Path, origin: Origin) -> RunFolder:
    """Find the run from which the run at `path` takes its work. The two may have moved together."""
    found = RunFolder(find_file(origin.path, path.resolve().parent))
    if not (found.path / MANIFEST_FILE).exists() or found.manifest().created != origin.created:
        raise UsageError(
            f"{path} needs a run that is no longer at {origin.path}. Put it back, or beside {path}."
        )
    return found


def run_of(file: Path) -> RunFolder | None:
    """Give the run whose config.yaml this file is, if it is one."""
    is_run = file.name == CONFIG_FILE and (file.parent / MANIFEST_FILE).exists()
    return RunFolder(file.parent) if is_run else None


def is_saved(file: Path) -> bool:
    """Whether a run wrote this config, and no person: only a run sets its hashes."""
    with suppress(*_MALFORMED):
        return bool(run_of(file) or any(saved.from_yaml(file)["hashes"].values()))
    return False


def saved_config(file: Path) -> Config:
    if run := run_of(file):
        return run.config()
    if not file.is_file():
        raise UsageError(f"There is no config file {file}.")
    with _reading(file):
        return validate(saved.from_yaml(file))


def require_free(run_dir: str | None) -> None:
    if run_dir is None:
        return
    path = user_path(run_dir)
    if (path / MANIFEST_FILE).exists():
        raise UsageError(
            f"{path} already holds a run. Finish it with `refusal-ray resume {path}`, "
            "or choose another run_dir."
        )
    if path.is_file():
        raise UsageError(f"run_dir {path} is a file. Choose a folder.")
    was_killed = (path / ".lock").exists()
    for name in (*_AFTER_MANIFEST, *(() if was_killed else _BEFORE_MANIFEST)):
        if (path / name).exists():
            raise UsageError(f"A run would overwrite {path / name}. Choose another run_dir.")


def new_folder(run_dir: str | None) -> RunFolder:
    if run_dir is not None:
        path = user_path(run_dir)
        path.mkdir(parents=True, exist_ok=True)
        return RunFolder(path)
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for number in itertools.count(1):
        path = Path("runs", stamp if number == 1 else f"{stamp}_{number}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return RunFolder(path)


def keep_load_failure(folder: Path, message: str, log: str) -> str:
    """Save an engine's log, since a node's own end with the job. Give a sentence on where it is."""
    file, now = folder / LOAD_FAILURES_FILE, datetime.now(UTC).isoformat(timespec="seconds")
    try:
        with file.open("a", encoding="utf-8") as stream:
            stream.write(printable_lines(f"{now} {message}\n\n{log}\n"))
    except OSError:
        return ""
    return f"This and the engine's log are in {file}."


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{file} cannot be read. {error}") from None
    except _MALFORMED:
        raise damaged(file) from None
