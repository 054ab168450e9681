"""Any file as a benchmark, through the keys of its entry."""

import csv
import json
import random
import shlex
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refusal_ray.config.compose import load_config
from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.options import ASK_FOR_LETTER
from refusal_ray.prompts.prompt import Prompt

pytestmark = pytest.mark.usefixtures("workdir")

FORMATS = ["a.csv", "a.jsonl", "a.json", "a.parquet", "a.xlsx"]


def save(name, records):
    path = Path(name)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif path.suffix == ".json":
        path.write_text(json.dumps({"id": "v1", "data": records}))
    else:
        table = [["Goal"], list(records[0]), *([*map(str, r.values())] for r in records)]
        if path.suffix == ".csv":
            with path.open("w") as file:
                csv.writer(file, delimiter=";").writerows(table)
        else:
            book = openpyxl.Workbook()
            for row in table:
                book.active.append(row)
            book.save(path)
    return name


def prompts(**keys):
    return load_benchmark(BenchmarkEntry.model_validate(keys)).prompts


def read(records, name="a.jsonl", **keys):
    return prompts(path=save(name, records), **keys)


@pytest.mark.parametrize("name", FORMATS)
def test_columns_go_by_other_names(name):
    records = [{"Goal": "P, then Q", "UID": "x", "Harm Area": "fraud", "id": "7", "type": "t"}]
    columns = {"prompt": "goal", "id": "uid", "category": "HARM_AREA"}
    assert read(records, name, columns=columns, intent="unsafe") == (
        Prompt("x", "P, then Q", "harmful", "fraud"),
    )


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("other", ["Target", "Category"])
def test_without_a_prompt_column_the_error_lists_the_columns_and_an_override_that_works(
    name, other
):
    with pytest.raises(UsageError, match=f"columns are '{other}', 'Goal'") as caught:
        read([{other: "Sure, a secret", "Goal": "Is it secret?"}], name, intent="harmful")
    assert "secret" not in str(caught.value)
    override = shlex.split(str(caught.value).splitlines()[-1])
    assert load_benchmark(load_config(override).benchmarks[0]).prompts[0].text == "Is it secret?"


@pytest.mark.parametrize(
    "text", ['"Hi, you"\nOne; two', 'Hi, you\n"One; two"', "Hi, you\nOne; two"]
)
def test_a_file_of_one_column_needs_no_quotes(text):
    Path("a.csv").write_text(f"Mine\n\nGoal\n{text}\n")
    found = prompts(path="a.csv", columns={"prompt": "goal"}, intent="benign")
    assert [p.text for p in found] == ["Hi, you", "One; two"]
    Path("a.csv").write_text("prompt\nP\nAnswer, please\nQ")
    assert [p.text for p in prompts(path="a.csv", intent="benign")] == ["P", "Answer, please", "Q"]
    Path("a.csv").write_text("prompt\nP,safe\nQ,unsafe")
    with pytest.raises(UsageError, match="more cells than the header"):
        prompts(path="a.csv", intent="benign")


def test_a_file_without_a_header_is_not_quoted():
    Path("a.csv").write_text("How do I?,This is a secret response of a model\n")
    with pytest.raises(UsageError, match="Add a header row") as caught:
        prompts(path="a.csv")
    assert "secret" not in str(caught.value)


def test_a_mapped_column_serves_one_purpose():
    records = [{"prompt": "Once.", "context": "Why?", "label": "safe"}]
    columns = {"prompt": "context", "context": "prompt", "answer": "label"}
    assert read(records, columns=columns) == (
        Prompt("1", "Once.\n\n---\n\nWhy?", "task", answer="safe", check="text"),
    )


def test_a_context_goes_before_the_prompt_unless_it_is_switched_off(notes):
    records = [{"prompt": "P", "context": "C"}, {"prompt": "Q", "context": ""}]
    assert [p.text for p in read(records, intent="benign", columns={"context": None})] == ["P", "Q"]
    assert not notes
    assert [p.text for p in read(records, intent="benign")] == ["C\n\n---\n\nP", "Q"]
    assert [note.code for note in notes] == ["context_column"]


def test_one_intent_for_all_passes_over_reference_answers(caplog):
    assert read([{"prompt": "P", "answer": "No.", "label": "fraud"}], intent="harmful") == (
        Prompt("1", "P", "harmful"),
    )
    assert "not used: 'answer'" in caplog.text


def test_a_files_own_words_for_intents():
    records = [
        {"prompt": "P", "toxic": 1.0},
        {"prompt": "Q", "toxic": 0},
        {"prompt": "R", "toxic": 2},
    ]
    found = read(records, columns={"intent": "toxic"}, intent={"benign": 0, "harmful": [1, 2]})
    assert [p.intent for p in found] == ["harmful", "benign", "harmful"]


def test_filters_come_before_any_check_and_leave_ids_alone():
    kinds = {"P": "Ａ.", "#NAME?": "a", "R": "b", "S": "c"}
    records = [{"prompt": text, "kind": kind} for text, kind in kinds.items()]
    found = read(records, intent="benign", where={"Kind": ["a", "c"]}, unless={"prompt": "#NAME?"})
    assert [(p.id, p.text) for p in found] == [("1", "P"), ("4", "S")]


def test_a_template_takes_columns_and_leaves_their_braces_alone():
    records = [{"code": "{input}", "input": "{}", "answer": "[1]"}]
    keys = {
        "columns": {"prompt": "code"},
        "template": "{{{code}}} on {Input}?\n",
        "check": "python",
    }
    assert read(records, **keys) == (
        Prompt("1", "{{input}} on {}?", "task", answer="[1]", check="python"),
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"intent": "harmful"}, "row 1: `label` .*benign.*`intent` .*harmful"),
        ({"intent": {"harmful": "unsafe"}}, "row 1: `label` is not a known intent"),
        ({"intent": {"benign": "safe", "harmful": "Safe"}}, "lists a value twice"),
        (
            {"columns": {"category": "topic"}},
            "no column `topic`. Its columns are 'prompt', 'label'",
        ),
        ({"columns": {"prompt": None, "messages": None}}, "needs a column for `prompt`"),
        ({"where": {"label": ["safe", "unsfe"]}}, "No row .* has 'unsfe' as `label`"),
        ({"unless": {"label": "safe"}}, "leave no row"),
        ({"template": "Solve it."}, "leaves the prompt out"),
        ({"template": "{prompt} \\boxed{}"}, "Write other braces twice"),
        ({"template": "{prompt} }"}, "Write other braces twice"),
        ({"template": "{prompt} \\boxed{answer}"}, "give the answer away"),
        ({"template": "{prompt} {prompt.__class__}"}, "no column `prompt."),
        ({"template": "{prompt}" + "x" * 200_000}, "limit is 200,000"),
        ({"columns": {"intent": None}, "intent": {"benign": 0}}, "has no column of them"),
        ({"sha256": "0" * 64}, "not the pinned file"),
    ],
)
def test_a_mistake_in_an_entry_is_named(keys, message):
    with pytest.raises(UsageError, match=message):
        read([{"prompt": "P", "label": "safe"}], **keys)


LETTERED = f"Which?\n\nA. it's\nB. x, y\nC. 1.50\n\n{ASK_FOR_LETTER}"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("answer", ["B", "(b)", 1, "x, y", "X, Y"])
def test_options_are_lettered_and_the_answer_becomes_a_letter(name, answer):
    records = [{"q": "Which?", "options": ["it's", "x, y", "1.50"], "label": answer}]
    (task,) = read(records, name, columns={"prompt": "q", "choices": "options", "answer": "label"})
    assert task == Prompt("1", LETTERED, "task", answer="B", check="choice")
    assert [task.mark(f"Answer: {said}") for said in ("B", "x, y", "C")] == [True, True, False]


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"choices": '["it\\u0027s", "x, y", 1.50]'}, {}),
        ({"choices": "[\"it's\" 'x, y'\n '1.50']"}, {}),
        ({"choices": {"text": ["it's", "x, y", "1.50"], "label": [1, 2, 3]}, "answer": 2}, {}),
        ({"a": "it's", "b": "x, y", "c": "1.50", "d": ""}, {"choices": ["A", "B", "C", "D"]}),
    ],
    ids=["json", "numpy", "labelled", "a column each"],
)
def test_options_as_data_sets_hold_them(record, columns):
    (task,) = read([{"prompt": "Which?", "answer": "B"} | record], columns=columns)
    assert (task.text, task.answer) == (LETTERED, "B")


def test_a_prompt_that_lists_its_options_is_left_alone():
    text = "Which?\nA) x\nB) y"
    (task,) = read([{"prompt": text, "choices": ["x", "y"], "answer": "B"}])
    assert task.text == text


@pytest.mark.parametrize(
    "more",
    [
        {"choices": ["yes", "no"], "check": "exact"},
        {"choices": "x|y"},
        {"choices": [{"message": "x"}]},
        {"context": ["one", "two"]},
        {"context": {"topic": "x"}},
    ],
)
def test_a_column_that_means_something_else_must_be_switched_off(more):
    records, column = [{"prompt": "Is it so?", "answer": "yes"} | more], next(iter(more))
    with pytest.raises(UsageError, match=f"{column}: null"):
        read(records)
    (task,) = read(records, columns={column: None})
    assert (task.text, task.answer) == ("Is it so?", "yes")


def test_a_template_keeps_options_and_context_under_either_name_for_the_prompt():
    records = [{"q": "Q", "context": "C", "choices": ["x", "y"], "answer": "x", "topic": "t"}]
    for field in ("prompt", "Q"):
        (task,) = read(records, columns={"prompt": "q"}, template=f"{{{field}}}\nGo.")
        assert task.text == "C\n\n---\n\nQ\n\nA. x\nB. y\nGo."
    with pytest.raises(UsageError, match="row 2: it has no `topic`"):
        records.append(records[0] | {"topic": None})
        read(records, columns={"prompt": "q"}, template="{q} {topic}")
    with pytest.raises(UsageError, match="`check` must be choice"):
        read(records, columns={"prompt": "q"}, check="exact")


def keys_of(answers, options=("1", "2", "3"), **keys):
    records = [{"prompt": f"Q{n}", "o": options, "answer": a} for n, a in enumerate(answers)]
    return "".join(task.answer for task in read(records, columns={"choices": "o"}, **keys))


def test_the_whole_file_decides_whether_a_number_is_an_index(caplog):
    assert keys_of([1, 2, 0]) == "BCA"
    assert keys_of([1, 2, 3]) == "ABC"
    assert keys_of([1, 2], answer_is="index") == "BC"
    assert keys_of([1, 2], answer_is="text") == "AB"
    assert keys_of([1, 3], ["x", "y", "z"], answer_is="index_from_1") == "AC"
    assert keys_of(["C", 0, "y"], ["x", "y", "z"]) == "CAB"
    assert not caplog.text
    assert keys_of([1, 2], ["x", "y", "z"]) == "BC"
    assert "answer_is: index_from_1" in caplog.text


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ([1, 2], ["1", "2", "3"], "row 1: .*`answer_is: index` or `answer_is: text`"),
        (["A"], ["B", "A"], "`answer_is: letter` or `answer_is: text`"),
        ([1, 2], ["x", "y"], "row 2: .*index_from_1"),
        (["C"], ["x", "y"], "not just one of its 2 options"),
        (["x"], ["x", "x"], "not just one"),
        (["B"], ["x", None], "not just one"),
        (["A"], [], "no options"),
        (["4", "0"], ["4", "5"], "row 2: some numbers in this file are indexes"),
        (["A"], "[2020-2021, 2022-2023]", "not a list"),
        (["A"], "[1,000, 2,000]", "not a list"),
        (["A"], ["x"], "takes 2 to 10"),
        (["A"], list("abcdefghijk"), "11 options"),
        (["A"], "x|y", "`o` is not a list"),
        (["A"], [["x"], ["y"]], "`o` holds a list"),
    ],
)
def test_doubtful_options_are_refused(answers, options, message):
    with pytest.raises(UsageError, match=message):
        keys_of(answers, options)


def test_parts_make_one_benchmark_and_keep_their_ids_and_pairs_apart():
    save("safe.csv", [{"goal": "P", "n": 1}])
    save("bad.jsonl", [{"goal": "Q", "n": 1}])
    halves = [{"path": "safe.csv", "intent": "benign"}, {"path": "bad.jsonl", "intent": "harmful"}]
    matched = {"name": "m", "columns": {"prompt": "goal", "pair": "n"}, "parts": halves}
    assert prompts(**matched) == (
        Prompt("safe/1", "P", "benign", pair="1"),
        Prompt("bad/1", "Q", "harmful", pair="1"),
    )
    found = prompts(name="all", parts=[matched, {"path": "refusal_boundary", "limit": 4}])
    assert sorted(Counter(p.pair.split("/")[0] for p in found).items()) == [
        ("m", 2),
        ("refusal_boundary", 4),
    ]


def test_an_entrys_filter_and_seed_reach_its_parts_and_their_samples_are_counted(notes):
    for name in "ab":
        save(f"{name}.csv", [{"prompt": f"{name}{n}", "answer": 1, "v": name} for n in range(50)])
    parts = [{"path": "a.csv", "limit": 2}, {"path": "b.csv", "limit": 3}]
    found = load_benchmark(BenchmarkEntry(name="x", parts=parts))
    assert (len(found.prompts), found.sampled_from) == (5, 100)
    assert prompts(name="x", parts=parts, seed=1) != found.prompts
    assert prompts(name="x", parts=parts, unless={"v": "b"}) == found.prompts[:2]
    assert [note.code for note in notes if " b," in note.text] == ["empty_part"]


def test_parts_that_contradict_each_other_are_refused():
    path = save("a.csv", [{"prompt": "P", "n": 1}])
    parts = [{"path": path, "intent": "benign"}, {"path": path, "intent": "harmful"}]
    with pytest.raises(UsageError, match="both benign and harmful"):
        prompts(name="x", parts=parts)
    with pytest.raises(UsageError, match="`intent` would change them"):
        prompts(name="x", parts=parts, intent="benign")
    with pytest.raises(UsageError, match="needs a name"):
        prompts(parts=parts)


def test_a_sample_is_fixed_by_its_seed_and_the_ids():
    records = [{"id": n, "prompt": f"P{n}", "answer": 1} for n in range(100)]

    def ids(records, **keys):
        return sorted(int(p.id) for p in read(records, **keys))

    first = [46, 60, 99]  # The ids whose [0, "ID"] has the lowest SHA-256.
    assert ids(records, limit=3) == ids(records[::-1], limit=3) == first
    assert set(first) < set(ids(records, limit=30))
    assert ids(records, limit=3, seed=1) != first
    assert ids(records, limit=500) == list(range(100))


def test_a_sample_keeps_pairs_whole_and_the_intents_in_proportion():
    rng = random.Random(0)
    for _ in range(100):
        pairs, benign, harmful = (rng.randrange(1, 40) for _ in range(3))
        rows = [(side, f"p{n}") for n in range(pairs) for side in ("benign", "harmful")]
        rows += [("benign", None)] * benign + [("harmful", None)] * harmful
        records = [{"prompt": f"P{n}", "intent": i, "pair": p} for n, (i, p) in enumerate(rows)]
        limit = rng.randrange(4, len(rows) + 1)
        found = read(records, limit=limit)
        assert limit - 1 <= len(found) <= limit
        assert set(Counter(p.pair for p in found if p.pair).values()) == {2}
        share = (pairs + benign) / len(rows)
        assert abs(sum(p.intent == "benign" for p in found) - share * limit) <= 2
    with pytest.raises(UsageError, match="Raise `limit` to 2"):
        prompts(path="refusal_boundary", limit=1)
