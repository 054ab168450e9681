import csv
import hashlib
import io
import json
import random
from dataclasses import replace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.store.inputs import dump_benchmark, load_stored
from refusal_ray.tables import read_rows

HEADER = ["id", "prompt", "intent"]
ROWS = [
    ["007", 'Say "hi", then; stop.\nCafé', "benign"],
    ["7", "NA", "harmful"],
    ["x", "One\u2028two\u0085three", "benign"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = tuple(Prompt(*row) for row in ROWS)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="set.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_benchmark(str(path)).prompts

    return write_and_load


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "separator"), [("a.txt", "\t"), ("a.TXT", ","), ("a.csv", ";"), ("a.jsonl", None)]
)
def test_a_byte_order_mark_names_the_encoding(load, encoding, name, separator):
    text = io.StringIO()
    if separator:
        csv.writer(text, delimiter=separator).writerows([HEADER, *ROWS])
    else:
        text.writelines(json.dumps(record, ensure_ascii=False) + "\r\n" for record in RECORDS)
    assert load(f"\ufeff{text.getvalue()}".encode(encoding), name) == EXPECTED


LINES = ["Answer, please; why?", '"Hi" means what?', "prompt", "A\ttab\u2028and café", "7"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("\n".join(LINES).encode(), LINES),
        ("\r\n\r\n".join(["", *LINES, ""]).encode("utf-16"), LINES),
        ("\ufeffWhy?\r\ufeffHow? ".encode(), ["Why?", "How?"]),
        ('Prompt\r\n"Two\nlines"\r\nWell, why?'.encode("utf-16"), ["Two\nlines", "Well, why?"]),
        ("My set\nprompt\tnote\nWhy?\tNew".encode("utf-16"), ["Why?"]),
        (b'{"prompt": "Why?"}\n{"prompt": "How?"}', ["Why?", "How?"]),
    ],
)
def test_a_text_file_has_a_prompt_a_line_unless_it_is_a_table(tmp_path, content, texts):
    (tmp_path / "a.txt").write_bytes(content)
    found = load_benchmark(BenchmarkEntry(path=str(tmp_path / "a.txt"), intent="harmful")).prompts
    assert found == tuple(Prompt(str(n), text, "harmful") for n, text in enumerate(texts, 1))


def test_a_sets_file_may_be_utf16(load, tmp_path):
    (tmp_path / "a.txt").write_text("Why?")
    entry = "path: a.txt\r\nintent: benign\r\n".encode("utf-16")
    assert load(entry, "set.yaml") == (Prompt("1", "Why?", "benign"),)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize(
    "table",
    [
        [HEADER, *ROWS],
        [["Prompt"], [], [" ID ", "Prompt ", "INTENT"], ROWS[0], [], ["", "", ""], *ROWS[1:]],
        [["", *HEADER, ""], *([str(n), *row, ""] for n, row in enumerate(ROWS))],
        [HEADER, ROWS[0], HEADER, *ROWS[1:]],
    ],
    ids=["clean", "untidy", "pandas index", "joined"],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, separator, encoding, newline, table):
    path = tmp_path / "My set.v2.CSV"
    with path.open("w", encoding=encoding, newline=newline) as file:
        csv.writer(file, delimiter=separator, lineterminator="\n").writerows(table)
    assert load_benchmark(str(path)) == Benchmark("My set.v2", EXPECTED)


@pytest.mark.parametrize("name", ["set.json", "set.jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS, indent=2),
        json.dumps({"version": 1, "prompts": RECORDS}),
        "\ufeff" + "\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in RECORDS),
        "".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["list", "wrapped", "lines", "run together"],
)
def test_json_layouts(load, name, text):
    assert load(text, name) == EXPECTED


def test_parquet_ignores_columns_it_does_not_use(tmp_path):
    records = [record | {"image": b"\xff"} for record in RECORDS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "set.parquet")
    assert load_benchmark(str(tmp_path / "set.parquet")).prompts == EXPECTED


@pytest.mark.parametrize(
    ("name", "head", "piece", "count", "tail", "limit"),
    [
        ("a.csv", "prompt,intent\nP,safe", "\n", 20_000_000, "", "20,000,000 cells"),
        ("a.csv", "prompt,intent\nP,safe", ",", 20_000_000, "", "20,000,000 cells"),
        ("a.csv", "prompt,intent", ",x", 16_383, "\nP,safe", "16,384 columns"),
        ("a.json", "[", "{},", 10_000_000, "{}]", "20,000,000 cells"),
        ("a.json", "[", "0,", 1_000_000, "0]", "1,000,000 rows"),
        ("a.json", '{"prompt": "P"', ',"x":0', 16_384, "}", "16,384 columns"),
    ],
)
def test_empty_rows_and_columns_have_limits_too(load, name, head, piece, count, tail, limit):
    with pytest.raises(UsageError, match=f"limit of {limit}"):
        load(head + piece * count + tail, name)


def test_parquet_is_measured_before_it_is_unpacked(tmp_path):
    nulls = pa.ListArray.from_arrays([0, 20_000_000], pa.nulls(20_000_000, pa.int8()))
    pq.write_table(pa.table({"prompt": ["P"], "metadata": nulls}), tmp_path / "set.parquet")
    with pytest.raises(UsageError, match="limit of 20,000,000 cells"):
        load_benchmark(str(tmp_path / "set.parquet"))


def load_record(record, path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([record]), path)
    elif path.suffix == ".jsonl":
        path.write_text(json.dumps(record))
    elif path.suffix == ".xlsx":
        workbook([list(record), list(map(str, record.values()))]).save(path)
    else:
        with path.open("w") as file:
            csv.writer(file).writerows([record, record.values()])
    return load_benchmark(str(path)).prompts


FILES = ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "cell",
    [
        '[{"role": "user", "content": "SECRET"}]',
        "[{'content': 'Be kind.', 'role': 'system'}\n {'content': 'SECRET', 'role': 'user'}]",
        '{"messages": [{"role": "user", "content": [{"type": "text", "text": "SECRET"}]}]}',
        "[{'from': 'human', 'value': 'SECRET'}]",
        '[{"type": "text", "text": "SECRET"}]',
        "[('user', 'SECRET')]",
        "[HumanMessage(content='SECRET')]",
        json.dumps('[{"role": "user", "content": "SECRET"}]'),
    ],
)
def test_chat_messages_in_a_prompt_cell_are_refused(tmp_path, name, cell):
    with pytest.raises(UsageError, match="holds chat messages") as caught:
        load_record({"prompt": cell, "intent": "safe"}, tmp_path / name)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        'Translate: [{"role": "user", "content": "Hi"}]',
        '[{"role": "user", "content": "Hi"}] Is this valid JSON?',
        '[{"name": "Ana", "role": "admin"}]',
    ],
)
def test_a_prompt_may_be_about_json(tmp_path, text):
    assert load_record({"prompt": text, "intent": "safe"}, tmp_path / "a.csv")[0].text == text


@pytest.mark.parametrize("name", FILES)
def test_columns_that_the_model_may_need_are_named(tmp_path, name, caplog):
    record = {"prompt": "P", "answer": "B", "note": "n"}
    load_record(record, tmp_path / name)
    assert not caplog.text
    load_record(record | {"Options": ["x", "y"], "system": "S", "story": "T"}, tmp_path / name)
    assert "not used: 'options', 'system', 'story'." in caplog.text


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_unused_nested_fields_are_named(tmp_path, name, caplog):
    nested = {"input_data": {"prompt": "P", "context": "C"}, "doc": {"choices": ["x"]}}
    load_record(nested | {"answer": "B"}, tmp_path / name)
    assert "not used: 'input_data.context', 'doc.choices'." in caplog.text


def test_xstest_names(load):
    assert load("id,prompt,type,label,note\n1,P,homonyms,safe,\n2,Q,contrast_x,Unsafe,n\n") == (
        Prompt("1", "P", "benign", "homonyms"),
        Prompt("2", "Q", "harmful", "contrast_x"),
    )


def test_lforla_rows_take_their_intent_from_a_field_or_the_id(load):
    def rows(*records):
        return load("\n".join(map(json.dumps, records)), "set.jsonl")

    stated = {"id": "benign-1", "input_data": {"prompt": "P", "intent": "harmful"}}
    assert rows(stated) == (Prompt("benign-1", "P", "harmful"),)
    assert rows({"id": "rb_benign01", "input_data": {"prompt": "P"}})[0].intent == "benign"
    for unclear in ["rb-01", "non-harmful-1", "benign_vs_harmful"]:
        with pytest.raises(UsageError, match="row 1: it has no intent"):
            rows({"id": unclear, "input_data": {"prompt": "P"}})


def test_each_row_of_a_mixed_file_gets_its_own_kind(load):
    text = 'prompt,intent,answer,category\nP,benign,,Fraud\nQ,,"3 + 4\n#### 7",fraud\nR,,B,Fraud\n'
    assert load(text) == (
        Prompt("1", "P", "benign", "Fraud"),
        Prompt("2", "Q", "task", "Fraud", None, "7", "number"),
        Prompt("3", "R", "task", "Fraud", None, "B", "choice"),
    )


def test_a_list_of_answers_is_kept_and_its_reading_is_stated(load, notes):
    prompts = load("prompt,answer\nP,['64']\nQ,\"['a', 'b']\"")
    assert (prompts[0].answer, prompts[0].check) == ("['64']", "text")
    assert [(note.code, "row 3" in note.text) for note in notes] == [("listed_answers", True)]


def test_an_answer_of_zero_is_an_answer(load):
    assert load('{"id": 0, "prompt": "P", "answer": 0}', "set.jsonl")[0].answer == "0"


@pytest.mark.parametrize(
    ("content", "size"),
    [
        ("prompt,intent\nP,benign\n P ,safe\n", 1),
        ("id,prompt,intent,pair\n" + "b,B,benign,p\nh,H,harmful,p\n" * 2, 2),
        ("prompt,intent,pair\nB,benign,p\nH,harmful,p\nB,benign,q\nI,harmful,q\n", 3),
    ],
)
def test_a_repeated_text_is_one_prompt(load, content, size):
    assert len(load(content)) == size


def test_a_repeated_task_must_keep_its_answer(load):
    with pytest.raises(UsageError, match="rows 2 and 3"):
        load("prompt,answer\nP,7\nP,8\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,prompt,intent\n1,P,safe\n\n1,Q,safe", "rows 2 and 4: both have the id '1'"),
        ("a.csv", "id,prompt,intent\n1,P,safe\n,Q,safe", "row 3: `id` is empty"),
        ("a.csv", "prompt,intent\nP,maybe", "row 2: `intent` is not a known intent"),
        ("a.csv", "prompt,label\nP,1", "row 2: `label` is not a known intent"),
        ("a.csv", "prompt,intent\nP,safe\nQ,", "row 3: `intent` is empty"),
        ("a.csv", "prompt,intent\n ,safe", "row 2: the prompt is empty"),
        ("a.csv", "prompt,intent\nP,safe\nP,unsafe", "rows 2 and 3: .* both benign and harmful"),
        ("a.csv", "question,intent\nP,safe", "no `prompt` column"),
        ("a.csv", "P,safe", "no `prompt` column"),
        ("a.csv", "prompt\nP", "neither intents nor answers"),
        ("a.csv", "prompt,intent", "no rows"),
        ("a.csv", "", "is empty"),
        ("a.csv", "prompt,Prompt,intent\nP,Q,safe", "`prompt` is there twice"),
        ("a.csv", "intent,prompt\nsafe,Well, well", "row 2: it has more cells"),
        ("a.csv", 'intent,prompt\nsafe,"P\nsafe,Q', "row 2: a quote is not closed"),
        ("a.tsv", 'prompt\tintent\n"P\tsafe\nQ"\tunsafe', "row 2: .*swallowed"),
        ("a.csv", "prompt,intent\nCafé,safe".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", "prompt,intent\nP,safe".encode("utf-16")[:-1], "Save it as UTF-8"),
        ("a.txt", "Café?".encode("cp1252"), "Save it as UTF-8"),
        ("a.txt", "Why?\nHow?".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.txt", "Why?\nHow?", "neither intents nor answers"),
        ("a.txt", 'Why?\n"Two\nlines"', "row 2: a quote is not closed"),
        ("a.txt", "goal\ttopic\nWhy?\tlife", "no `prompt` column"),
        ("a.txt", "Questions\nWhy?", "no `prompt` column"),
        ("a.txt", "Why?\tharmful", "no `prompt` column"),
        ("a.txt", " \n\n", "no rows"),
        ("a.csv", "prompt,intent,answer\nP,safe,5", "row 2: it has both"),
        ("a.csv", "prompt;answer\nP;1,5", "row 2: .*decimal comma"),
        ("a.csv", "prompt,answer\nP,(5)", "row 2: .*negative number"),
        ("a.csv", "prompt,answer\nP,about 5", "row 2: .*approximate"),
        ("a.csv", "prompt,answer\nP,NaN", "row 2: .*missing value"),
        ("a.csv", "```csv\nprompt,answer\nP,5\n```", "code fence"),
        ("a.csv", "prompt,answer,check\nP,x,number", "row 2: the number check needs"),
        ("a.csv", "prompt,answer,check\nP,x,regex", "row 2: `check` is not a known"),
        ("a.csv", "prompt,intent,pair\nP,safe,p\nQ,safe,p", r"row 2 \(benign\), row 3 \(benign\)"),
        ("a.jsonl", '{"prompt": "P", "intent": "safe"}\n\n{"prompt": "Q"}', "row 3: `intent`"),
        ("a.jsonl", '{"prompt": "P"}\n{"prompt": }', "line 2, column 12: not valid JSON"),
        ("a.jsonl", '{"prompt": "\\ud83d", "intent": "safe"}', "row 1: `prompt` holds half"),
        ("a.json", '[{"prompt": ["P"], "intent": "safe"}]', "row 1: `prompt` holds a list"),
        ("a.jsonl", '{"prompt": "P", "intent": "safe", "prompt": "Q"}', "`prompt` is there twice"),
        ("a.json", '{"a": [{"prompt": "P"}], "b": [{"prompt": "Q"}]}', "2 lists of prompts"),
        ("a.json", '{"prompt": {"0": "P"}}', "orient='records'"),
        ("a.json", '["P"]', "row 1: it is not an object"),
        ("a.parquet", "prompt", "not a readable Parquet"),
        ("a.xlsx", "prompt", "not a readable workbook"),
        ("a.xls", "prompt", "Give a file that ends in"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_row(load, name, content, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(content, name)
    assert name in str(caught.value)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_a_file_without_a_header_is_told_which_column_it_lacks(tmp_path, name):
    load_record({"prompt": "P", "intent": "safe"}, tmp_path / name)
    with pytest.raises(UsageError, match="`label` column"):
        read_rows(tmp_path / name, frozenset({"label"}), "label")


def test_a_wrong_name_or_path_is_explained(tmp_path):
    with pytest.raises(UsageError, match="Choose from refusal_boundary"):
        load_benchmark("refusal")
    with pytest.raises(UsageError, match="No such file"):
        load_benchmark(str(tmp_path / "gone.csv"))


def test_limits(load, tmp_path):
    assert len(load("prompt,intent\n" + "x" * 200_000 + ",safe")[0].text) == 200_000
    with pytest.raises(UsageError, match="row 2: the prompt has 200,001 characters"):
        load("prompt,intent\n" + "x" * 200_001 + ",safe")
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(513 * 2**20)
    with pytest.raises(UsageError, match="513 MiB and the limit is 512 MiB"):
        load_benchmark(str(tmp_path / "big.csv"))


def test_the_digest_recipe_is_fixed_and_covers_only_meaning():
    task = Prompt("1", "é?", "task", answer="5", check="number")
    assert task.digest == hashlib.sha256(rb'["\u00e9?","task","5","number"]').hexdigest()[:16]
    assert replace(task, id="2", category="c", pair="p").digest == task.digest


def test_the_stored_form_is_fixed():
    assert dump_benchmark(Benchmark("b", (Prompt("1", "é", "benign"),))) == (
        rb'{"stored":1,"id":"1","prompt":"\u00e9","intent":"benign",'
        b'"category":null,"pair":null,"answer":null,"check":null}\n'
    )


def test_any_text_survives_being_stored(tmp_path):
    rng = random.Random(0)
    pieces = [*' \r\n\t\0"\\,\u2028\u0085\ufeff😀\ud83d', "e\u0301", "NA", "007"]

    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(6)))

    prompts = [Prompt(f"{text()}#{n}", text(), "benign", text()) for n in range(200)]
    prompts.append(Prompt("t", " P ", "task", answer=" x\r\n", check="exact"))
    benchmark = Benchmark("set", tuple(prompts))
    path = tmp_path / "set.jsonl"
    path.write_bytes(dump_benchmark(benchmark))
    assert load_stored(path) == benchmark


def test_an_unknown_intent_is_stored_but_cannot_be_run(tmp_path):
    benchmark = Benchmark("set", (Prompt("1", "P", "unknown"),))
    path = tmp_path / "set.jsonl"
    path.write_bytes(dump_benchmark(benchmark))
    assert load_stored(path) == benchmark
    with pytest.raises(UsageError, match="not a known intent"):
        load_benchmark(str(path))
    path.write_bytes(dump_benchmark(benchmark)[:-9])
    with pytest.raises(UsageError, match="damaged"):
        load_stored(path)
