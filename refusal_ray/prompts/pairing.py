"""Joins the files of `grade`: which rows are one prompt, one model, and repeats."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from refusal_ray.config.entries import RequestIntent
from refusal_ray.notes import note_on_input
from refusal_ray.prompts import columns, model_names
from refusal_ray.prompts.columns import PromptsByRow
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.prompts.response_file import Response, read_responses
from refusal_ray.schema import Message
from refusal_ray.tables import FileRow
from refusal_ray.text import listed


def load_responses(
    sources: Sequence[str],
    labels: str | None = None,
    renamed: Mapping[str, str] = {},
    intent: RequestIntent | None = None,
) -> tuple[Response, ...]:
    """The files' rows in order. `labels` names a column of outcomes to measure a judge against.

    Rows with the same prompt text share one `Prompt`, so that models can be paired, and a model's
    repeats of it are numbered as trials.
    """
    named = map(model_names.file_and_name, sources)
    files = [read_responses(file, model, labels, renamed, intent) for file, model in named]
    _tell_variants_apart(files)
    shared = _shared_prompts({row: r.prompt for file in files for row, r in file.items()})
    short = model_names.without_folders({r.model for file in files for r in file.values()})
    trials: Counter[tuple[str, str]] = Counter()
    responses, coverage = [], []
    for file in files:
        coverage.append(defaultdict[str, set[str]](set))
        for response in file.values():
            model = short.get(response.model, response.model)
            prompt = shared[response.prompt.identity]
            trial = trials[model, prompt.id]
            responses.append(replace(response, prompt=prompt, model=model, trial=trial))
            trials[model, prompt.id] += 1
            coverage[-1][model].add(prompt.id)
    model_names.check_coverage(sources, coverage)
    _note_unlike_requests(responses)
    return tuple(responses)


def _tell_variants_apart(files: Sequence[dict[FileRow, Response]]) -> None:
    """A prompt that one model got within different turns is one prompt for each of its ids."""
    varied = set()
    for file in files:
        asked = {row: (r.model, r.prompt.turns) for row, r in file.items() if not r.error}
        for first, row in columns.repeats(asked, asked.__getitem__):
            one, other = file[first], file[row]
            if one.sent != other.sent and not one.prompt.id:
                raise row.conflict(
                    first,
                    "they differ only in the assistant's earlier turns. Add an `id` column, in "
                    "which repeats of one conversation share an id, and others do not.",
                )
            if one.sent != other.sent and one.prompt.id != other.prompt.id:
                varied.add(one.prompt.turns)
    for file in files if varied else ():
        for row, each in file.items():
            if each.prompt.turns in varied:
                file[row] = replace(each, prompt=replace(each.prompt, variant=each.prompt.id))


def _shared_prompts(prompts: PromptsByRow) -> dict[Hashable, Prompt]:
    """One prompt for each identity. It keeps the file's id if the two match one to one.

    Otherwise its id is a hash of the text, which, unlike a position, is the same in any file.
    """
    for first, row in columns.repeats(prompts, lambda row: prompts[row].identity):
        if what := _disagreement(prompts[first], prompts[row]):
            raise row.conflict(first, f"the same prompt has two {what}")
    distinct = {(prompt.id, prompt.identity): prompt for prompt in prompts.values()}
    texts_with_id = Counter(name for name, _ in distinct)
    ids_of_text = Counter(identity for _, identity in distinct)
    shared: dict[Hashable, Prompt] = {}
    for (name, identity), prompt in distinct.items():
        if not name or texts_with_id[name] > 1 or ids_of_text[identity] > 1:
            text = json.dumps(identity) if prompt.history or prompt.variant else prompt.text
            prompt = replace(prompt, id=hashlib.sha256(text.encode()).hexdigest()[:16])
        shared[identity] = prompt
    return shared


def _disagreement(a: Prompt, b: Prompt) -> str | None:
    if a.category != b.category:
        return "categories. Make them agree, or do without, by --columns category=null."
    if a.intent != b.intent:
        return "intents. Make them agree."
    return "answers. Make them agree." if (a.answer, a.check) != (b.answer, b.check) else None


def _note_unlike_requests(responses: Sequence[Response]) -> None:
    """Models are paired by the prompt, around which a task or a template may have put more."""
    first_sent: dict[str, tuple[str, list[Message]]] = {}
    unlike: dict[str, None] = {}
    for each in (response for response in responses if not response.error):
        sent = [turn for turn in each.sent or each.prompt.turns if turn.role != "assistant"]
        model, usual = first_sent.setdefault(each.prompt.id, (each.model, sent))
        if model != each.model and sent != usual:
            unlike |= dict.fromkeys((model, each.model))
    if unlike:
        note_on_input(
            "unlike_requests",
            f"Around the same prompts, {listed(list(unlike))} were sent different system turns, "
            "templates or further turns, so a difference may come from those and not the weights.",
        )
