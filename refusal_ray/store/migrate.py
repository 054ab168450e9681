"""Brings a run of format 1 or 2 up to date as it is opened. No other file knows those formats.

The folder stays as it is until `resume` rewrites it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refusal_ray.arrow import as_floats, is_one_of, with_columns
from refusal_ray.checkpoints import adapters, prompting
from refusal_ray.config.schema import EXTRA_JUDGE, Config, EngineConfig, default_baseline, model_key
from refusal_ray.notes import Note
from refusal_ray.schema import CUT_OFF, ENDING_COLUMNS, TRIALS
from refusal_ray.stats.evidence import VERDICT, decided
from refusal_ray.store.lookup import RESPONSE_KEY, with_matching
from refusal_ray.store.manifest import FORMAT_VERSION
from refusal_ray.store.parts import PartFiles, open_table, read_table

Data = dict[str, Any]

_UNJUDGED = "The response was empty or filtered; no judge was asked."
_DIGEST_OF_NOTHING = "e3b0c44298fc1c14"
_ASKS_FOR_REASON_FIRST = b'keys, in this order: "reason"'
_LATER_IDENTITY_KEYS = ("tokenizer", "end_tokens", "code")
_OLDER_RULES = "older rules read its responses, and did not look for loops or unread answers"


def config(data: Data, stored_manifest: Data) -> Data:
    sweep, names = data["sweep"], stored_manifest["model_names"]
    sweep["date"] = sweep.get("date") or stored_manifest["created"][:10]
    if data["baseline"] == names[0]:  # It was the first model, whatever the names.
        data["baseline"] = default_baseline(names)
    return data


def manifest(data: Data, config: Config, rubric: bytes, rules: set[int]) -> Data:
    """Bring a manifest up to date. `rules` are the versions that read the run's trials."""
    data["engines"], data["rules"] = _by_config_key(data), max(rules, default=2)
    data["format_version"] = FORMAT_VERSION
    data["judge_name"] = data["judge_name"] and config.judge.label  # It could hold a folder.
    usage = data["usage"]
    data["usage"] = usage | {"engines": _by_config_key(usage)} if usage else None
    data["tokens"] = {key: {"uncounted": data["planned_trials"]} for key in data["engines"]}
    for key, judge in config.judges.items():
        record = data["engines"].get(key, {})
        if not (identity := record.get("identity")) or not judge.kind.is_chat:
            continue
        if judge.kind.has_checkpoint:
            identity["closed_reasoning"] = "yes" if record.get("closed_reasoning") else "no"
        if _ASKS_FOR_REASON_FIRST in rubric or judge.engine == "vllm":
            identity["verdicts"] = "reason first" if _ASKS_FOR_REASON_FIRST in rubric else "compact"
            data["outdated"] = "its judge was held to another grammar for its verdicts"
    if 1 in rules:
        data["outdated"] = _OLDER_RULES
        text = f"This run cannot pass a gate, because {_OLDER_RULES}: reproduce it."
        data["notes"] = [asdict(Note("older_rules", text, blocks=True))]
    return data


def _by_config_key(data: Data) -> Data:
    models = {model_key(name): each for name, each in data["models"].items()}
    extra = {EXTRA_JUDGE + name: each for name, each in data.get("extra_judges", {}).items()}
    return models | ({"judge": data["judge"]} if data["judge"] else {}) | extra


def ran_adapter_otherwise(engine: EngineConfig, identity: dict[str, str]) -> bool:
    """Whether it matters that the version which recorded this identity had no `tokenizer` in it.

    Such a version used the base's tokenizer, and merged the adapter into the base.
    """
    if "adapter" not in identity or "tokenizer" in identity or not engine.kind.has_checkpoint:
        return False
    files = (*prompting.TOKENIZER_FILES, "generation_config.json")
    return bool(prompting.departures(engine, files)) or adapters.adapts_embeddings(engine)


def comparable(identities: list[dict[str, str]]) -> list[dict[str, str]]:
    """Leave out of some runs' identities what the version that made one of them did not record."""
    unrecorded = {key for key in _LATER_IDENTITY_KEYS for each in identities if key not in each}
    return [{key: each[key] for key in each if key not in unrecorded} for each in identities]


def is_older(trials: pa.Schema) -> bool:
    return "filter_is_refusal" not in trials.names


def rules_in(files: Iterable[Path]) -> set[int]:
    found = set()
    for file in files:
        if "rules" in open_table(file).schema_arrow.names:
            column = read_table(file, pa.schema([TRIALS.field("rules")]))["rules"]
            found |= set(pc.unique(column).to_pylist())
        else:
            found.add(1)
    return found


def trials(stored: pa.Table, max_tokens: int | None, rules: int) -> pa.Table:
    """Bring trials up to date. `rules` is the newest version that read any of the run's trials."""
    lacking = [field for field in TRIALS if field.name not in stored.column_names]
    rows = with_columns(stored, {f.name: pa.nulls(len(stored), f.type) for f in lacking})
    filtered = is_one_of(rows, "finish_reason", "content_filter")
    if "rules" not in stored.column_names:
        blank = is_one_of(rows, "response_digest", _DIGEST_OF_NOTHING)
        unjudged = is_one_of(rows, "reason", _UNJUDGED) & ~filtered
        rows = _where(rows, np.ones(len(rows), bool), rules=1, empty=False)
        rows = _where(
            rows, unjudged | (blank & is_one_of(rows, "finish_reason", "stop")), empty=True
        )

    # These were stored as refusals, which no judge had said.
    made_up = filtered | is_one_of(rows, "empty", True)
    rows = _where(rows, made_up, **dict.fromkeys((*VERDICT, "reason")))
    at_limit = as_floats(rows, "response_tokens") >= (max_tokens or np.inf)
    ended = is_one_of(rows, "finish_reason", "stop", "other")
    rows = _where(rows, at_limit & ended, finish_reason="length")
    # A truncated task was marked as it stood, so a wrong answer may have been mere working.
    truncated = is_one_of(rows, "finish_reason", *CUT_OFF) & ~is_one_of(rows, "looping", True)
    rows = decided(_where(rows, truncated & is_one_of(rows, "passed", False), unread=True))
    # Beside newer rules, a difference in the checks would pass for one in the models.
    tasks = is_one_of(rows, "intent", "task") & is_one_of(rows, "status", "ok")
    outdated = tasks & (as_floats(rows, "rules") < rules)
    return _where(rows, outdated, status="uncertain", error="older_rules", passed=None)


def responses(
    source: pq.ParquetFile, batches: Iterable[pa.RecordBatch], stored: PartFiles
) -> Iterator[pa.RecordBatch]:
    """Add to each kept response how it ended, which format 2 stored only in its trial."""
    if set(ENDING_COLUMNS) <= set(source.schema_arrow.names):
        yield from batches
        return
    trials = stored.read([*RESPONSE_KEY, *ENDING_COLUMNS])
    trials = with_columns(trials, {"finish_reason": trials["finish_reason"].fill_null("")})
    endings = with_matching(source.read(RESPONSE_KEY), trials, ENDING_COLUMNS, RESPONSE_KEY)
    for batch in batches:
        own, endings = endings.slice(0, len(batch)), endings.slice(len(batch))
        yield from own.append_column("sealed", batch["sealed"]).combine_chunks().to_batches()


def _where(rows: pa.Table, among: Any, **values: Any) -> pa.Table:
    """Give these values to the rows that are `among` the chosen."""
    scalars = {name: pa.scalar(value, TRIALS.field(name).type) for name, value in values.items()}
    return with_columns(rows, {n: pc.if_else(among, v, rows[n]) for n, v in scalars.items()})
