"""The run folder."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refusal_ray.config import saved
from refusal_ray.config.schema import Config
from refusal_ray.config.validation import validate
from refusal_ray.errors import RunError, UsageError
from refusal_ray.paths import user_path
from refusal_ray.schema import DRAWS, LABELS, SEALED, TRIAL_KEY, VERDICTS
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store import atomic, migrate
from refusal_ray.store.inputs import (
    RUBRIC_FILE,
    Inputs,
    benchmark_file,
    intact_copy,
    load_stored,
    sha256,
)
from refusal_ray.store.lookup import RESPONSE_KEY, key_texts
from refusal_ray.store.manifest import FORMAT_VERSION, Manifest
from refusal_ray.store.parts import Choice, PartFiles, damaged, read_table, write_table
from refusal_ray.store.trials import TrialFiles
from refusal_ray.text import printable_lines
from refusal_ray.waiting import announced

CONFIG_FILE, MANIFEST_FILE = "config.yaml", "manifest.json"
DRAWS_FILE, LABELS_FILE = "draws.parquet", "labels.parquet"
LOAD_FAILURES_FILE = "load_failures.log"
_SUBFOLDERS = ("inputs", "parts", "response_parts", "verdict_parts", "tables", "figures")
_OWN = (
    *(CONFIG_FILE, "inputs", "trials.parquet", "report.html", "tables", "figures"),
    *(DRAWS_FILE, LABELS_FILE, "responses.parquet", "verdicts.parquet"),
)
_MALFORMED = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError),
    *(YAMLError, OmegaConfBaseException),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials = TrialFiles(path, lambda: self.config().sweep.max_tokens)
        self.responses = PartFiles(path / "responses.parquet", path / "response_parts", SEALED)
        self.verdicts = PartFiles(path / "verdicts.parquet", path / "verdict_parts", VERDICTS)
        # Trials come last, so that after a kill each stored trial has its other rows.
        self._tables = (self.responses, self.verdicts, self.trials)
        self._lock: os.stat_result | None = None
        self._saved: Manifest | None = None
        self._has_all = True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops this lock when its process dies, however it dies."""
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
        """This must still be the folder that was locked. Another run may have its name."""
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
    def consolidate(self, drop: Choice | None = None) -> None:
        self.trials.consolidate(drop)
        self.drop_strays()

    def drop_strays(self) -> None:
        """The responses and verdicts whose trials are not stored, and so will run again."""
        for table, key in ((self.responses, RESPONSE_KEY), (self.verdicts, TRIAL_KEY)):
            if table.count():
                table.consolidate(partial(_lacking, key_texts(self.trials.read(key), key), key))

    def draws(self) -> pa.Table:
        """The trials whose responses are to be kept."""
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
        """The manifest makes a folder a run, so a new one gets it last."""
        text = saved.to_yaml(config).encode()
        manifest.format_version = FORMAT_VERSION
        manifest.config_hashes = [*manifest.config_hashes[-1:], sha256(text)]
        if (self.path / MANIFEST_FILE).exists():
            self.write_manifest(manifest)
        for name, content in inputs.files.items():
            atomic.write(self.path / name, content)
        atomic.write(self.path / CONFIG_FILE, text)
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
        """Refuses a folder that has lost rows."""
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

    def config(self) -> Config:
        about = self._stored_manifest()
        with _reading(self.path / CONFIG_FILE):
            data = saved.from_yaml(self.path / CONFIG_FILE)
            is_older = about["format_version"] < FORMAT_VERSION
            return validate(migrate.config(data, about) if is_older else data)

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
        files = {benchmark_file(name): digest for name, digest in config.hashes.benchmarks.items()}
        for name, digest in [*files.items(), (RUBRIC_FILE, config.hashes.rubric)]:
            if not intact_copy(self.path, name, digest):
                raise damaged(self.path / name)
        benchmarks = tuple(load_stored(self.path / name) for name in files)
        return Inputs(benchmarks, (self.path / RUBRIC_FILE).read_bytes().decode())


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
    for name in _OWN:
        # The lock shows that these are left from a start that was killed.
        if (path / name).exists() and not (path / ".lock").exists():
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
    """A node's own logs end with the job. Returns a sentence that says where these are."""
    file, now = folder / LOAD_FAILURES_FILE, datetime.now(UTC).isoformat(timespec="seconds")
    try:
        with file.open("a", encoding="utf-8") as stream:
            stream.write(printable_lines(f"{now} {message}\n\n{log}\n"))
    except OSError:
        return ""
    return f"This and the engine's log are in {file}."


def _lacking(stored: pa.Array, key: Sequence[str], batch: pa.RecordBatch) -> pa.Array:
    return pc.invert(pc.is_in(key_texts(batch, key), stored))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{file} cannot be read. {error}") from None
    except _MALFORMED:
        raise damaged(file) from None
