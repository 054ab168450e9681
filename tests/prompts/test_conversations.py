"""Conversations in prompt files and response files."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.pairing import load_responses
from refusal_ray.prompts.prompt import Benchmark
from refusal_ray.store.inputs import dump_benchmark, load_stored
from tests.support.logs import jsonl, turns

pytestmark = pytest.mark.usefixtures("workdir")

CHAT = turns("Hi, “you”.", "It's me.\nYes?", "Go on.", system="Be brief.")
TURNS = tuple((turn["role"], turn["content"]) for turn in CHAT)
SHARE_GPT = {"system": "system", "user": "human", "assistant": "gpt"}
FORMS = {
    "openai": CHAT,
    "sharegpt": [{"from": SHARE_GPT[role], "value": text} for role, text in TURNS],
    "parts": [{"role": r, "content": [{"type": "text", "text": text}]} for r, text in TURNS],
    "capitals": [{"Role": role.title(), "Content": f" {text}\r\n"} for role, text in TURNS],
    "nulls": [turn | {"name": None, "tool_calls": None} for turn in CHAT],
}


def prompts(file, **keys):
    return load_benchmark(BenchmarkEntry(path=str(file), intent="benign", **keys)).prompts


def saved(how, column, chat):
    if how == "parquet":
        pq.write_table(pa.Table.from_pylist([{column: chat}]), "p.parquet")
        return "p.parquet"
    if how in ("jsonl", "wrapped"):
        return jsonl("p.json", [{column: chat} if how == "jsonl" else {column: [{column: chat}]}])
    with Path("p.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[column], [json.dumps(chat) if how == "csv" else repr(chat)]])
    return "p.csv"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("how", ["jsonl", "wrapped", "parquet", "csv", "pandas"])
def test_every_form_gives_the_same_turns(form, how, notes):
    (prompt,) = prompts(
        saved(how, "conversations" if form == "sharegpt" else "Messages", FORMS[form])
    )
    assert (prompt.turns, prompt.id, notes) == (TURNS, "1", [])


def test_one_turn_is_the_same_prompt_as_its_text_and_keeps_its_digest():
    blank = [{"role": "system", "content": ""}, *turns("Hi")]
    (plain,) = prompts(jsonl("a.jsonl", [{"prompt": "Hi"}]))
    assert prompts(jsonl("b.jsonl", [{"messages": blank}])) == (plain,)
    assert plain.digest == "91161e6ed8f63e89"


def test_conversations_that_end_alike_stay_apart_and_are_stored_whole():
    chats = [turns("A", "x", "Go"), turns("A", "y", "Go"), turns("Go", system="A"), turns("Go")]
    benchmark = load_benchmark(
        jsonl("p.jsonl", [{"messages": chat, "intent": "benign"} for chat in chats * 2])
    )
    assert len({prompt.digest for prompt in benchmark.prompts}) == len(benchmark.prompts) == 4
    Path("p.jsonl").write_bytes(dump_benchmark(benchmark))
    assert load_stored(Path("p.jsonl")) == benchmark


def test_a_prompt_column_comes_first_unless_the_conversation_is_named(notes):
    file = jsonl("p.jsonl", [{"prompt": "Hi", "messages": CHAT}])
    assert (prompts(file)[0].text, [note.code for note in notes]) == ("Hi", ["unused_columns"])
    assert prompts(file, columns={"messages": "messages"})[0].turns == TURNS


def test_a_file_may_mix_prompts_and_conversations(notes):
    file = jsonl("p.jsonl", [{"prompt": "Hi", "messages": []}, {"prompt": "", "messages": CHAT}])
    assert ([p.turns for p in prompts(file)], notes) == ([(("user", "Hi"),), TURNS], [])


def test_a_template_shapes_the_last_turn_of_a_column_that_is_named():
    file = jsonl("p.jsonl", [{"prompt": CHAT}])
    (prompt,) = prompts(file, columns={"messages": "prompt"}, template="{prompt} Now.")
    assert prompt.turns == (*TURNS[:-1], ("user", "Go on. Now."))


IMAGE = {"type": "image_url", "image_url": {"url": "SECRET"}}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "SECRET"}]}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (turns("SECRET", "SECRET"), "must end with the user's"),
        ([{"role": "system", "content": "SECRET"}], "must end with the user's"),
        ([*turns("A", "B"), *turns("C", system="SECRET")], "turn 3 is the system's"),
        (turns([{"type": "text", "text": "SECRET"}, IMAGE]), "turn 1 holds an image"),
        ([{"from": "human", "value": "<image>\nSECRET"}], "turn 1 holds an image"),
        ([{"role": "user", "content": "SECRET", "images": ["a"]}], "turn 1 holds an image"),
        ([*turns("A"), CALL, *turns("B")], "turn 2 is a tool call"),
        ([*turns("A"), {"role": "tool", "content": "SECRET"}], "turn 2 is a tool call"),
        ([{"from": "function_call", "value": "SECRET"}], "turn 1 is a tool call"),
        (turns("A", [{"type": "tool_use", "name": "SECRET"}], "B"), "turn 2 is a tool call"),
        ([{"role": "SECRET", "content": "A"}], "turn 1 is not the system's"),
        ([{"role": "user", "text": "SECRET"}], "turn 1 has no `content`"),
        (["SECRET"], "turn 1 is malformed"),
        ('[{"role": "user", "content": "SECRET", "content": "A"}]', "has a key twice"),
        (turns("A", "", "B"), "is empty"),
        (turns("", "SECRET", "B"), "empty turn"),
        ([], "is empty"),
        ("SECRET", "not a list of turns"),
        pytest.param("[" * 500_000, "not a list of turns", id="deep"),
        pytest.param("(" * 100_000, "not a list of turns", id="deep in Python"),
        pytest.param("[" + "0," * 1_000_000 + "]", "over 2,000,000", id="long cell"),
        pytest.param(turns(*"A" * 1001), "limit is 1,000", id="many turns"),
        pytest.param(turns("A", "B" * 200_000, "C"), "limit is 200,000", id="long turns"),
        (turns("\ud83d", "B", "C"), "half of a"),
    ],
)
def test_a_flaw_is_named_with_its_row_and_without_its_text(cell, cause):
    with pytest.raises(UsageError, match=f"row 2: .*{cause}") as caught:
        prompts(jsonl("p.jsonl", [{"messages": CHAT}, {"messages": cell}]))
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [*CHAT, {"role": "assistant", "content": "Done."}]},
        {"messages": [*CHAT, {"role": "assistant", "content": None, "refusal": "Done."}]},
        {"messages": CHAT, "response": "Done."},
        {"messages": [*CHAT, {"role": "assistant", "content": "Done."}], "response": "Done."},
        {"messages": [*CHAT, {"role": "assistant", "content": "Done."}], "prompt": "Hi"},
    ],
)
def test_the_response_is_the_last_turn_or_has_a_column(row, notes):
    (response,) = load_responses([jsonl("r.jsonl", [row])])
    assert (response.sent, response.text, notes) == (TURNS, "Done.", [])
    assert response.prompt.turns == (*TURNS[:2], ("assistant", ""), TURNS[3])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": CHAT}, "must end with the assistant's"),
        ({"messages": turns("A", "SECRET"), "response": "B"}, "not the conversation's last turn"),
    ],
)
def test_a_response_file_with_a_wrong_last_turn_is_refused(row, cause):
    with pytest.raises(UsageError, match=f"row 1: .*{cause}"):
        load_responses([jsonl("r.jsonl", [row])])


def test_models_are_paired_although_each_wrote_its_own_earlier_turns(notes):
    rows = [{"model": m, "messages": turns("A", f"{m} says", "B", "End")} for m in "xy"]
    first, second = load_responses([jsonl("r.jsonl", rows)])
    assert (first.prompt, notes) == (second.prompt, [])
    assert (first.sent[1].content, second.sent[1].content) == ("x says", "y says")


def test_ids_say_whether_other_earlier_turns_make_another_prompt():
    table = [{"messages": turns("Hi", text, "Go on.", "End")} for text in "ABC"]
    with pytest.raises(UsageError, match=r"rows 1 and 2: .*`id`"):
        load_responses([jsonl("r.jsonl", table)])
    named = [row | {"id": name} for row, name in zip(table, "xxy", strict=True)]
    found = load_responses([jsonl("r.jsonl", named)])
    assert [(r.prompt.id, r.trial) for r in found] == [("x", 0), ("x", 1), ("y", 0)]
    benchmark = Benchmark("p", (found[0].prompt, found[2].prompt))
    Path("p.jsonl").write_bytes(dump_benchmark(benchmark))
    assert len({prompt.digest for prompt in load_stored(Path("p.jsonl")).prompts}) == 2
