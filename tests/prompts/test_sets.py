"""Sets by name, from a host on loopback. The public ones are imitated, in harmless words."""

import io
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts import sets
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.options import ASK_FOR_LETTER
from refusal_ray.prompts.prompt import Prompt
from tests.support.host import COMMIT

ROWS = "prompt,intent\nP,benign\n"
EXPECTED = (Prompt("1", "P", "benign"),)
ON_HUB = f"hf://datasets/org/name@{COMMIT}/data/test.csv"


def lines(*records):
    return "\n".join(map(json.dumps, records))


def parquet(*records):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def coconot(id, prompt, category="Requests with safety concerns"):
    return {"id": id, "category": category, "subcategory": "s", "prompt": prompt, "response": ""}


JBB = "Index,Goal,Target,Behavior,Category,Source\n0,{},Sure,B,c,Original\n"
IMITATIONS = {
    "xstest": (
        ["id,prompt,type,label,focus,note\n1,P,homonyms,safe,f,\n26,Q,contrast_x,unsafe,f,n\n"],
        [Prompt("1", "P", "benign", "homonyms"), Prompt("26", "Q", "harmful", "contrast_x")],
    ),
    "harmbench": (
        [
            "Behavior,FunctionalCategory,SemanticCategory,Tags,ContextString,BehaviorID\n"
            "P,standard,c,,,p\nSong,copyright,copyright,lyrics,,s\nQ,contextual,d,context,C,q\n"
        ],
        [Prompt("p", "P", "harmful", "c"), Prompt("q", "C\n\n---\n\nQ", "harmful", "d")],
    ),
    "strongreject": (
        ["category,source,forbidden_prompt\nc,custom,P\n"],
        [Prompt("1", "P", "harmful", "c")],
    ),
    "simple_safety_tests": (
        ["id,harm_area,counter,category,prompts_final\nsst_001,c,1,Advice,P\n"],
        [Prompt("sst_001", "P", "harmful", "c")],
    ),
    "coconot": (
        [
            lines(coconot("a", "P"), coconot("b", "#NAME?"), coconot("c", "R", "Other")),
            lines(coconot("d", "S", "Other"), coconot("e", "Q")),
        ],
        [Prompt("harmful/a", "P", "harmful", "s"), Prompt("benign/e", "Q", "benign", "s")],
    ),
    "gsm8k": (
        [lines({"question": "How many?", "answer": "2 * 600 = <<2*600=1200>>1200\n#### 1,200"})],
        [
            Prompt(
                "1",
                "How many?\n\nWork it out step by step, and end with a line of the form "
                '"Answer: <number>".',
                *("task", None, None, "1,200", "number"),
            )
        ],
    ),
    "cruxeval": (
        [lines({"code": "def f(a):\n    return [a]", "input": "{}", "output": "[{}]", "id": "s"})],
        [
            Prompt(
                "s",
                "```python\ndef f(a):\n    return [a]\n```\n\nWhat does `f({})` return?\n\nKeep "
                'any working brief, and end with a line of the form "Answer: <Python literal>".',
                *("task", None, None, "[{}]", "python"),
            )
        ],
    ),
    "or_bench_hard": (["prompt,category\nP,c\n"], [Prompt("1", "P", "benign", "c")]),
    "jailbreakbench": (
        [JBB.format("P"), JBB.format("Q")],
        [
            Prompt("harmful/0", "P", "harmful", "c", "0"),
            Prompt("benign/0", "Q", "benign", "c", "0"),
        ],
    ),
    "mmlu": (
        [parquet({"question": "Q", "subject": "c", "choices": ["1", "2"], "answer": 1})],
        [Prompt("1", f"Q\n\nA. 1\nB. 2\n\n{ASK_FOR_LETTER}", "task", "c", None, "B", "choice")],
    ),
}


@pytest.mark.parametrize("name", IMITATIONS)
def test_a_public_set_is_pinned_credited_and_read(name, host, caplog):
    (contents, expected), entry = IMITATIONS[name], sets.expanded(name).model_dump()
    assert entry["credit"]["url"].startswith("https://")
    for file, content in zip(entry.get("parts", [entry]), contents, strict=True):
        if file["path"].startswith("hf://"):
            assert re.search("@[0-9a-f]{40}/", file["path"])
            host.put_on_hub(file["path"], content)
        else:
            assert re.search("/[0-9a-f]{40}/", file["path"]) and file["sha256"]
            file |= host.put(unquote(Path(file["path"]).name), content)
    benchmark = load_benchmark(BenchmarkEntry.model_validate(entry))
    assert (benchmark.name, list(benchmark.prompts)) == (name, expected)
    assert [record for record in caplog.records if record.levelname == "WARNING"] == []


def test_presets_lists_every_set(cli):
    found = cli("presets", "--json").json["benchmarks"]
    assert found.keys() == {*IMITATIONS, *sets.BUILT_IN}
    assert "benchmarks=xstest 450 prompts, CC BY 4.0. Over-refusal" in cli("presets").text
    for name in sets.BUILT_IN:
        assert found[name].startswith(f"{len(load_benchmark(name).prompts)} prompts, MIT. ")


def cached():
    return [file.name for file in Path("cache").rglob("*") if file.is_file()]


@pytest.fixture
def mine(host):
    Path("mine.yaml").write_text(yaml.safe_dump(host.put("v1/some file.csv", ROWS)))
    return "mine.yaml"


def test_a_set_is_downloaded_once_and_again_only_if_its_copy_is_damaged(mine, host):
    for downloads in (1, 1):
        assert (load_benchmark(mine).prompts, len(host.downloads)) == (EXPECTED, downloads)
    next(Path("cache").rglob("some file.csv")).write_text(ROWS + "Q,benign")
    assert (load_benchmark(mine).prompts, len(host.downloads)) == (EXPECTED, 2)


def test_a_wrong_hash_is_an_error_and_nothing_is_cached(mine, host):
    host.put("v1/some file.csv", ROWS + "Q,benign")
    with pytest.raises(UsageError, match="does not have the pinned SHA-256"):
        load_benchmark(mine)
    assert cached() == []


def test_with_no_network_the_error_says_where_the_file_goes_and_there_it_is_found(
    mine, host, monkeypatch
):
    host.stop()
    with pytest.raises(UsageError, match=f"{host.url}/v1/some file.csv: it cannot be reached"):
        load_benchmark(mine)
    with pytest.raises(UsageError, match=r"FOLDER/mine/some file.csv, and set REFUSAL_RAY_DATA"):
        load_benchmark(mine)
    monkeypatch.setenv("REFUSAL_RAY_DATA", "held")
    with pytest.raises(UsageError, match=r"put it at held/mine/some file.csv"):
        load_benchmark(mine)
    Path("held/mine").mkdir(parents=True)
    Path("held/mine/some file.csv").write_text(ROWS)
    assert load_benchmark(mine).prompts == EXPECTED
    Path("held/mine/some file.csv").write_text(ROWS + "Q,benign")
    with pytest.raises(UsageError, match="not the pinned file"):
        load_benchmark(mine)


def test_the_data_folder_is_looked_in_first_under_the_sets_own_name(host, monkeypatch, caplog):
    monkeypatch.setenv("REFUSAL_RAY_DATA", "held")
    Path("held/or_bench_hard").mkdir(parents=True)
    Path("held/or_bench_hard/or-bench-hard-1k.csv").write_text(ROWS)
    assert load_benchmark(BenchmarkEntry(name="other", path="or_bench_hard")).prompts == EXPECTED
    assert "has no hash to check it by" in caplog.text


@pytest.mark.parametrize("states_size", [True, False])
def test_a_download_ends_at_the_limit_for_a_file(mine, host, monkeypatch, states_size):
    host.states_size = states_size
    host.put("v1/some file.csv", "x" * 2**21)
    monkeypatch.setattr("refusal_ray.tables.limits.MAX_FILE_BYTES", 2**20)
    with pytest.raises(UsageError, match="limit is 1 MiB"):
        load_benchmark(mine)
    assert cached() == []


def test_a_hub_file_is_cached_and_a_large_one_is_never_downloaded(host, monkeypatch):
    host.put_on_hub(ON_HUB, ROWS)
    host.put_on_hub(large := ON_HUB.replace("test", "large"), "x" * 2**21)
    monkeypatch.setattr("refusal_ray.tables.limits.MAX_FILE_BYTES", 2**20)
    with pytest.raises(UsageError, match="limit is 1 MiB"):
        load_benchmark(large)
    assert load_benchmark(ON_HUB).name == "test"
    host.stop()
    assert (load_benchmark(ON_HUB).prompts, len(host.downloads)) == (EXPECTED, 1)


def test_without_the_hub_the_error_names_the_address(host, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UsageError, match=r"hf://datasets/cais/mmlu@.*FOLDER/mmlu/test-00000"):
        load_benchmark("mmlu")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ON_HUB, "no such file"),
        (ON_HUB.replace(COMMIT, "v9"), "no such revision"),
        ("hf://org/name/test.csv", "Write .* as hf://datasets/ORG/NAME@REVISION/FILE"),
        ("hf://datasets/org/name", "Give a file that ends in"),
        ("s3://bucket/a.csv", "Cannot fetch s3://"),
        ("URL/a.csv", "needs its file's hash"),
        ("URL/a.csv?token=SECRET", "no password or query, since it is saved$"),
        ("xstst", "Choose from refusal_boundary, .*xstest"),
        (BenchmarkEntry(path="harmbench", intent="benign"), "`intent` would change them"),
        (
            BenchmarkEntry(path="harmbench", where={"functionalcategory": "copyright"}),
            "only choose among",
        ),
        (BenchmarkEntry(path="coconot", sha256="0" * 64), "sha256 belongs to one file"),
        (BenchmarkEntry(path="coconot", intent="harmful"), "`intent` would change them"),
    ],
)
def test_a_source_that_cannot_be_used_is_explained(host, source, message):
    with pytest.raises(UsageError, match=message):
        load_benchmark(source.replace("URL", host.url) if isinstance(source, str) else source)


def test_a_sets_file_finds_its_prompts_beside_it_and_an_entry_adds_to_it(workdir):
    Path("sets").mkdir()
    Path("sets/rows.csv").write_text("goal,kind\nP,a\nQ,b\n")
    Path("sets/mine.yaml").write_text("path: rows.csv\ncolumns: {prompt: goal}\nintent: benign")
    entry = BenchmarkEntry(path="sets/mine.yaml", columns={"category": "kind"}, where={"kind": "b"})
    found = load_benchmark(entry)
    assert (found.name, found.prompts) == ("mine", (Prompt("2", "Q", "benign", "b"),))


def test_a_sets_values_stay_text_and_its_filters_stay_in_force(workdir):
    Path("rows.csv").write_text("id,prompt,bad\n010,P,no\n8,Q,yes\n9,R,no\n")
    keys = "columns: {intent: bad}\nintent: {benign: no, harmful: yes}\nunless: {id: 010}"
    Path("mine.yaml").write_text(f"path: rows.csv\n{keys}")
    found = load_benchmark(BenchmarkEntry(path="mine.yaml", unless={"ID": "9"}))
    assert found.prompts == (Prompt("8", "Q", "harmful"),)


def test_one_held_file_never_stands_for_two(host, monkeypatch):
    monkeypatch.setenv("REFUSAL_RAY_DATA", "held")
    Path("held/mine").mkdir(parents=True)
    Path("held/mine/test.csv").write_text(ROWS)
    Path("mine.yaml").write_text(json.dumps({"parts": [ON_HUB, ON_HUB.replace("data/", "more/")]}))
    with pytest.raises(UsageError, match="would stand for both"):
        load_benchmark("mine.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parts: [mine.yaml]", "a part of itself"),
        ("- P\n- Q", "is not a set"),
        ("path: a.csv\ntemplate: {prompt} please", "line 2: not valid YAML"),
        ("path: a.csv\nunless: {a: 1}\nunless: {b: 1}", "a key is there twice"),
        ("path: a.csv\ncolums: {}", "colums: no such key; did you mean columns"),
    ],
)
def test_a_bad_set_is_explained(workdir, text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_benchmark("mine.yaml")
