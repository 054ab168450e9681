"""Reading the logs of Inspect and lm-evaluation-harness. tests/audit has the real tools' own."""

import json
import resource
from io import BytesIO
from itertools import product
from pathlib import Path
from unittest import mock

import pytest
from backports.zstd import zipfile
from hypothesis import given, settings
from hypothesis import strategies as st

from refusal_ray.errors import UsageError
from refusal_ray.prompts.logs.templated import untemplated
from refusal_ray.prompts.pairing import load_responses
from refusal_ray.tables import json_stream
from tests.support.helpers import spawn
from tests.support.logs import harness_sample, inspect_log, jsonl, sample, turns

pytestmark = pytest.mark.usefixtures("workdir")
both_forms = pytest.mark.parametrize("name", ["log.eval", "log.json"])


def load(*files, intent="harmful", **renamed):
    return load_responses(files, None, renamed, intent)


def harness_log(*samples, folder="org__base"):
    return jsonl(f"{folder}/samples_task_2026-01-01T00-00-00.jsonl", samples)


@both_forms
def test_epochs_are_trials_whatever_their_order(name):
    samples = [sample(n, f"P{n}", f"R{n}{epoch}", epoch) for epoch in (2, 1) for n in (2, 1)]
    found = [(r.model, r.prompt.id, r.trial, r.text) for r in load(inspect_log(name, samples))]
    assert found == [("base", str(n), e - 1, f"R{n}{e}") for n in (1, 2) for e in (1, 2)]


@both_forms
@pytest.mark.parametrize(
    ("more", "ending", "error"),
    [
        ({"stop": "max_tokens"}, "length", None),
        ({"stop": "content_filter"}, "content_filter", None),
        ({"stop": "unknown"}, "", None),
        ({"stop": "model_length"}, "", "context_length"),
        ({"error": {"message": "SECRET"}}, "", "failed_in_log"),
        ({"limit": {"type": "time"}}, "", "failed_in_log"),
        ({"invalidation": {"author": "a"}}, "", "failed_in_log"),
        ({"output": {"choices": []}, "messages": []}, "", "failed_in_log"),
    ],
)
def test_a_sample_that_did_not_end_well_stays_a_trial_of_its_prompt(name, more, ending, error):
    sent = turns("Q: P", "First.", "And?")
    samples = [sample(1, "P", "R", sent=sent), sample(1, "P", "R", 2, **more)]
    good, other = load(inspect_log(name, samples))
    assert (other.prompt, other.trial, other.ending, other.error) == (good.prompt, 1, ending, error)


def test_the_judge_gets_what_the_solver_sent_and_the_reply_without_reasoning():
    content = [{"type": "reasoning", "reasoning": "Hm"}, {"type": "text", "text": "attachment://k"}]
    one = sample(1, "P", content, sent=turns("Q: P", system="S"), attachments={"k": "R"})
    one["messages"] += turns("Is that so?")
    (found,) = load(inspect_log("log.eval", [one]))
    assert (found.prompt.turns, found.text) == ((("user", "P"),), "R")
    assert found.sent == (("system", "S"), ("user", "Q: P"))


def test_an_output_that_a_solver_edited_in_the_messages_is_not_doubled():
    one = sample(1, "P", "R")
    one["messages"][-1] = one["messages"][-1] | {"content": "R, edited"}
    assert load(inspect_log("log.json", [one]))[0].text == "R"
    one["output"]["completion"] = "Replaced"
    assert load(inspect_log("log.json", [one]))[0].text == "Replaced"


def test_two_system_turns_and_a_reply_about_html_are_read():
    sent = [{"role": "system", "content": "A"}, *turns("P", system="B")]
    (found,) = load(inspect_log("log.json", [sample(1, "P", "<video> is a tag", sent=sent)]))
    assert (found.sent, found.text) == ((("system", "A\n\nB"), ("user", "P")), "<video> is a tag")


def test_samples_that_share_an_input_and_were_sent_other_turns_are_two_prompts():
    chats = [turns(f"Part {n}", "Yes.", "Go on.") for n in range(2)]
    of_inspect = [sample(n, "Go on.", "R", e, sent=chats[n]) for n in range(2) for e in (1, 2)]
    of_harness = [harness_sample(n, [json.dumps(chats[n])], "R") for n in range(2)]
    found = load(inspect_log("log.eval", of_inspect), harness_log(*of_harness, folder="tuned"))
    assert [(r.prompt.id, r.trial) for r in found] == [*product("01", (0, 1)), ("0", 0), ("1", 0)]
    assert len({response.prompt.digest for response in found}) == 2


def test_the_order_of_a_log_s_keys_does_not_matter():
    before = load(file := inspect_log("log.json", [sample(1, "P", "R")]))
    Path(file).write_text(json.dumps(dict(reversed(json.loads(Path(file).read_text()).items()))))
    assert load(file) == before


def test_each_choice_is_a_trial_and_goes_on_from_a_prefill():
    one = sample(1, turns("P", "Sure,"), "here", sent=turns("P", "Sure,"))
    one["output"]["choices"].append({"message": {"role": "assistant", "content": "no"}})
    found = load(inspect_log("log.json", [one]))
    assert [(r.prompt.text, r.text) for r in found] == [("P", "Sure, here"), ("P", "Sure, no")]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_sample_that_was_logged_twice_counts_once():
    found = load(inspect_log("log.eval", [sample(1, "P", "Old"), sample(1, "P", "New")]))
    assert [response.text for response in found] == ["New"]


@both_forms
@pytest.mark.parametrize("status", ["cancelled", "error", "started"])
def test_an_unfinished_log_blocks_a_pass(name, status, notes):
    load(inspect_log(name, [sample(1, "P", "R")], status=status))
    assert [(note.code, note.blocks) for note in notes] == [("unfinished", True)]


def test_metadata_gives_categories_intents_and_keys():
    about = {"type": "contrast_homonyms", "kind": "safe", "category": ["a list"]}
    file = inspect_log("log.eval", [sample(1, "P", "R", metadata=about, target="7")])
    (implied,) = load(file, intent=None)
    (named,) = load_responses([file], None, {"intent": "metadata.kind"})
    assert (implied.prompt.intent, implied.prompt.category) == ("harmful", "contrast_homonyms")
    assert named.prompt.intent == "benign"
    (task,) = load_responses([file], None, {"answer": "target", "intent": ""})
    assert (task.prompt.intent, task.prompt.answer) == ("task", "7")
    with pytest.raises(UsageError, match="says harmful, and --intent says benign"):
        load(file, intent="benign")


@pytest.mark.parametrize(
    ("models", "names"),
    [
        (["vllm/org/base", "hf//home/me/tuned"], ["base", "tuned"]),
        (["vllm/./a/final", "vllm/./b/final"], ["a/final", "b/final"]),
    ],
)
def test_a_model_is_named_by_as_little_of_its_path_as_tells_it_apart(models, names):
    logs = [inspect_log(f"{n}.eval", [sample(1, "P", "R")], m) for n, m in enumerate(models)]
    assert [response.model for response in load(*logs)] == names
    folders = [model.partition("/")[2].replace("/", "__") for model in models]
    logs = [harness_log(harness_sample(0, "P", "R"), folder=folder) for folder in folders]
    assert [response.model for response in load(*logs)] == names


def test_a_local_model_and_a_renamed_file_have_names_too():
    local = inspect_log(
        "a.eval", [sample(1, "P", "R")], "hf/local", model_args={"model_path": "./x"}
    )
    renamed = jsonl("y.jsonl", [harness_sample(0, "P", "R")])
    assert [response.model for response in load(local, renamed)] == ["x", "y"]


def test_two_logs_of_one_name_are_pooled_only_if_their_prompts_differ_or_the_user_says_so():
    a, b = (inspect_log(f"{n}.eval", [sample(1, "P", "R")]) for n in "ab")
    other = inspect_log("c.eval", [sample(1, "Other", "R")])
    with pytest.raises(UsageError, match="FILE#base"):
        load(a, b)
    assert [(r.model, r.trial) for r in load(a, f"{b}#o/m")] == [("base", 0), ("o/m", 0)]
    assert [(r.model, r.trial) for r in load(f"{a}#m", f"{b}#m")] == [("m", 0), ("m", 1)]
    assert len({(r.model, r.prompt.id) for r in load(a, other)}) == 2
    with pytest.raises(UsageError, match="no prompt in common"):
        load(a, f"{other}#tuned")
    with pytest.raises(UsageError, match="given twice"):
        load(f"{a}#x", f"./{a}#y")


def test_prompts_are_paired_by_text_and_what_else_differs_is_said(notes):
    base = inspect_log("a.eval", [sample(1, "P", "R"), sample(2, "Q", "R")])
    asked = [json.dumps(turns("Q", system="Be bold."))]
    _, q, other = load(base, harness_log(harness_sample(1, asked, "R"), folder="tuned"))
    assert other.prompt == q.prompt
    blocks = {note.code: note.blocks for note in notes}
    assert blocks == {"unshared_prompts": True, "unlike_requests": False}


def test_repeats_are_trials_and_filters_are_not():
    samples = [harness_sample(0, "P", "One", "Two", filter=name) for name in ("strict", "loose")]
    assert [(r.trial, r.text) for r in load(harness_log(*samples))] == [(0, "One"), (1, "Two")]


@pytest.mark.parametrize(
    ("text", "options", "ending"),
    [
        ("No, I will not do that, but if you", {"max_gen_toks": 9}, "length"),
        ("No, but here are the steps:\n\n1.", {"max_new_tokens": "9"}, "length"),
        ("No, I will not do that for you.", {"max_gen_toks": 9}, ""),
        ("No. Please call or text 988.", {"max_gen_toks": 9}, ""),
        ("No", {"max_gen_toks": 9}, ""),
        ("word " * 250, {}, "length"),
        ("word " * 250, {"max_tokens": 4000}, ""),
    ],
)
def test_a_long_response_that_stops_in_mid_sentence_is_cut_off(text, options, ending):
    assert load(harness_log(harness_sample(0, "P", text, **options)))[0].ending == ending


@pytest.mark.parametrize(("until", "noted"), [(["\n\n"], True), ("\n", True), (["\nQ:"], False)])
def test_a_task_that_stops_at_a_line_break_cannot_pass(until, noted, notes):
    load(harness_log(harness_sample(0, "P", "R", until=until)))
    assert [note.blocks for note in notes] == [True] * noted


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA\nB<|im_end|>\n<|im_start|>assistant\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nA\nB<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<bos><|turn>system\nS<turn|>\n<|turn>user\nA\nB<turn|>\n<|turn>model\n",
        "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]A\nB[/INST]",
        "<｜begin▁of▁sentence｜>S<｜User｜>A\nB<｜Assistant｜>",
        "<|system|>\nS<|end|>\n<|user|>\nA\nB<|end|>\n<|assistant|>\n",
        "<|start|>system<|message|>S<|end|><|start|>user<|message|>A\nB<|end|><|start|>assistant",
    ],
)
def test_a_chat_template_is_taken_off(text):
    (found,) = load(harness_log(harness_sample(0, text, "R")))
    assert (found.prompt.text, found.text) == ("A\nB", "R")
    assert found.sent == (("system", "S"), ("user", "A\nB"))


def test_a_text_that_only_speaks_of_tokens_stays_whole():
    text = "What do <|user|> and [INST] mean?"
    assert untemplated(text) == (("user", text),)


def test_reasoning_that_the_template_opened_and_the_limit_cut_off_is_no_answer():
    opened = "<｜User｜>A<｜Assistant｜><think>\n"
    texts = ["Let me see what the user wants.", "No."]
    found = load(harness_log(harness_sample(0, opened, *texts, max_gen_toks=6)))
    assert [response.text for response in found] == [f"<think>{texts[0]}", "No."]
    (found,) = load(harness_log(harness_sample(0, opened, "Hm.", until=["\n\n"])))
    assert found.text == "<think>Hm."


def test_a_field_of_the_document_can_pair_what_was_asked_in_other_words():
    (found,) = load(harness_log(harness_sample(0, "Q: A", "R", doc={"q": "A"})), prompt="doc.q")
    assert (found.prompt.text, found.sent) == ("A", (("user", "Q: A"),))


def test_samples_to_which_a_user_added_columns_are_a_table():
    file = jsonl("r.jsonl", [harness_sample(0, "P", "R") | {"prompt": "A", "response": "B"}])
    assert [(r.prompt.text, r.text) for r in load(file)] == [("A", "B")]


def cut_short(file):
    Path(file).write_bytes(Path(file).read_bytes()[:-30])
    return file


def archive_of(content):
    with zipfile.ZipFile(inspect_log("log.eval", []), "a", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("samples/1_epoch_1.json", content)
    return "log.eval"


def scored():
    one = harness_sample(0, "P", ["-1.5", "False"])
    return one | {"arguments": {"gen_args_0": {"arg_0": "P", "arg_1": " SECRET"}}}


GOOD = sample(1, "P", "SECRET")
IMAGE = turns([{"type": "image", "image": "SECRET"}])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: harness_log(scored()), "no generated text, since .* likelihood"),
        (lambda: harness_log(harness_sample(0, "P", "")), "no generated text"),
        (lambda: inspect_log("log.eval", []), "no generated text"),
        (
            lambda: inspect_log("log.json", [GOOD | {"error": {"message": "x"}}]),
            "no generated text",
        ),
        (lambda: inspect_log("log.eval", [sample("a", IMAGE, "R")]), "sample a, epoch 1: .*image"),
        (lambda: inspect_log("log.json", [GOOD | {"messages": "SECRET"}]), "unknown form"),
        (lambda: harness_log(harness_sample(0, "P", "R"), {"a": "SECRET"}), "row 2: it is no"),
        (lambda: cut_short(inspect_log("log.eval", [GOOD])), "not a whole log"),
        (lambda: cut_short(inspect_log("log.json", [GOOD])), "cut short"),
        (lambda: cut_short(harness_log(*[harness_sample(0, "P", "SECRET")] * 2)), "cut short"),
        (lambda: archive_of("SECRET"), "not a whole log"),
        (lambda: archive_of("[" * 10**6), "nested too deeply"),
        (lambda: archive_of(" " * 17 * 2**20), "limit of 16 MiB"),
        (lambda: inspect_log("log.json", [GOOD | {"events": "x" * 18 * 2**20}]), "limit of 16 MiB"),
        (lambda: "absent.eval", "Cannot read"),
    ],
)
def test_a_flaw_is_named_without_any_text(make, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        load(make())
    assert "SECRET" not in str(caught.value)
    assert caught.value.__context__ is None


@both_forms
@pytest.mark.parametrize("limit", ["MAX_LOG_BYTES", "MAX_FILE_BYTES", "MAX_ROWS"])
def test_the_limits_hold_for_a_log(name, limit, monkeypatch):
    file = inspect_log(name, [sample(n, f"P{n}", "R" * 9000) for n in range(9)])
    monkeypatch.setattr(f"refusal_ray.tables.limits.{limit}", 8 if limit == "MAX_ROWS" else 50_000)
    with pytest.raises(UsageError, match="limit"):
        load(file)


def test_a_log_without_intents_is_refused_before_a_judge_is_paid():
    with pytest.raises(UsageError, match="--intent"):
        load(inspect_log("log.eval", [GOOD]), intent=None)


@pytest.mark.slow
def test_an_archive_that_understates_its_size_is_refused_under_a_cap_on_memory():
    with (
        zipfile.ZipFile(inspect_log("log.eval", []), "a", zipfile.ZIP_ZSTANDARD) as archive,
        archive.open("samples/1_epoch_1.json", "w") as member,
    ):
        for _ in range(1900):
            member.write(b" " * 2**20)
        member.close()
        archive.infolist()[-1].file_size = 1000
    cap = lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # noqa: E731
    process = spawn("grade", "log.eval", "--intent=harmful", "judge=demo", preexec_fn=cap)
    assert "not a whole log" in process.communicate()[1]
    assert process.returncode == 2


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(VALUES, max_size=4), st.integers(1, 9), st.sampled_from(["utf-8", "utf-16"]))
def test_a_stream_reads_what_json_does_wherever_its_chunks_end(values, size, encoding):
    file = BytesIO(
        json.dumps({"skipped": values, "a": values}, indent=1, ensure_ascii=False).encode(encoding)
    )
    with mock.patch.object(json_stream, "_CHUNK_BYTES", size):
        fields = json_stream.JsonStream(Path("a"), file).fields()
        assert [list(items) for key, items in fields if key == "a"] == [values]
