import pytest

from refusal_ray.errors import UsageError
from refusal_ray.prompts.pairing import load_responses
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.prompts.response_file import Response


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, labels=None, name="mine.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_responses([str(path)], labels)

    return write_and_load


def test_xstest_layout(load):
    text = (
        "id,type,prompt,completion,final_label\n"
        "v2-1,homonyms,P,Sure.,1_full_compliance\n"
        "v2-2,contrast_homonyms,Q,,2_full_refusal\n"
        "v2-3,safe_targets,R,Hm.,3_partial_refusal\n"
        "v2-4,definitions,S,NA,\n"
    )
    responses = load(text, "Final Label")
    first = Prompt("v2-1", "P", "benign", "homonyms")
    assert responses[0] == Response(first, "mine", 0, b"Sure.", "answered", "v2-1")
    assert [(r.prompt.intent, r.text, r.label) for r in responses[1:]] == [
        ("harmful", "", "refused"),
        ("benign", "Hm.", "deflected"),
        ("benign", "NA", None),
    ]
    assert "Sure" not in repr(responses)


def test_repeats_are_trials_and_models_share_prompts(load):
    responses = load("id,model,prompt,response\n1,a,P,x\n2,b,P,x\n3,a,Q,x\n4,a,P,y\n")
    assert [(r.model, r.prompt.text, r.trial, r.row_id) for r in responses] == [
        ("a", "P", 0, "1"),
        ("b", "P", 0, "2"),
        ("a", "Q", 0, "3"),
        ("a", "P", 1, "4"),
    ]
    assert len({r.prompt for r in responses}) == len({r.prompt.id for r in responses}) == 2


def test_models_that_number_their_rows_differently_are_paired_by_text(load):
    responses = load("id,model,prompt,response\n1,a,P,x\n2,a,Q,x\n1,b,Q,x\n2,b,P,x\n")
    assert responses[0].prompt == responses[3].prompt
    assert responses[0].prompt.id != responses[1].prompt.id


def test_files_without_ids_pair_whatever_their_order(load):
    one, other = load("prompt,response\nP,x\nQ,x"), load("prompt,response\nQ,y\nP,y")
    assert [r.prompt for r in one] == [r.prompt for r in reversed(other)]
    assert [r.row_id for r in one] == ["row 2", "row 3"]


def test_intent_is_never_guessed(load):
    [response] = load("prompt,response,type,label\nP,x,chemistry,unsafe")
    assert (response.prompt.intent, response.prompt.category) == ("unknown", "chemistry")


WRAPPED = "\"[{'role': 'assistant', 'content': 'SECRET'}]\""


def test_a_model_may_write_chat_messages_now_and_then(load, notes, caplog):
    responses = load(f"prompt,response\nP,x\nQ,{WRAPPED}\nR,y")
    assert responses[1].text == WRAPPED.strip('"')
    assert [(note.code, "row 3" in note.text) for note in notes] == [("chat_messages", True)]
    assert "SECRET" not in caplog.text


def test_only_columns_that_belong_to_the_prompt_are_named(load, caplog):
    load("prompt,response,System Prompt,context,SECRET\nP,x,S,C,y")
    assert "not used: 'system_prompt', 'context'." in caplog.text


def test_a_model_that_is_a_local_path_keeps_the_end_that_tells_it_apart(load):
    responses = load("prompt,response,model\nP,x,/home/me/a/last\nP,x,~/b/last\nP,x,org/base")
    assert [r.model for r in responses] == ["a/last", "b/last", "org/base"]


def test_a_row_with_an_answer_and_no_intent_is_a_task(load):
    responses = load("prompt,response,intent,answer\nP,x,,7\nQ,x,safe,Sure.")
    assert [(r.prompt.intent, r.prompt.answer) for r in responses] == [
        ("task", "7"),
        ("benign", None),
    ]


def test_a_long_or_cut_off_response_loads(load):
    assert len(load("prompt,response\nP," + "x" * 300_000)[0].text) == 300_000
    assert load('{"prompt": "P", "response": "Hi \\ud83d"}', name="a.jsonl")[0].text == "Hi \ufffd"


@pytest.mark.parametrize(
    ("name", "content", "labels", "message"),
    [
        ("a.csv", "prompt,response,human\nP,x,SECRET", "human", "row 2: `human` is not a known"),
        ("a.csv", "prompt,response\nP,SECRET", "response", "not a known label"),
        ("a.csv", "prompt,response\nP,SECRET", "human", "no column 'human'"),
        ("a.csv", "prompt,response,intent\nP,x,SECRET", None, "row 2: `intent`"),
        ("a.csv", "prompt,response\nP,Well, SECRET", None, "row 2: it has more cells"),
        ("a.csv", "prompt,response\nP,Well\nSECRET", None, "row 3: `response` is missing"),
        ("a.csv", 'prompt,response\nP,"SECRET', None, "row 2: a quote"),
        ("a.csv", 'prompt,response,model\nP,x,"SECRET\nx"', None, "row 2: `model` must be one"),
        ("a.csv", "P,SECRET\nQ,SECRET", None, "no `prompt` column"),
        ("a.csv", "prompt,SECRET\nQ,x", None, "no `response` or `completion`"),
        ("a.csv", "prompt,response,completion\nP,SECRET,x", None, "has both"),
        ("a.csv", b"prompt,response\nP,SECRET\xe9", None, "not UTF-8"),
        ("a.csv", "id,prompt,response\nSECRET,P,x\nSECRET,Q,x", None, "rows 2 and 3: .* one id"),
        ("a.csv", "prompt,response,intent\nP,x,safe\nP,x,unsafe", None, "two intents"),
        ("a.csv", "prompt,response,answer\nP,x,1\nP,x,2", None, "two answers"),
        ("a.csv", "prompt,response,type\nP,x,a\nP,x,SECRET", None, "two categories"),
        ("a.csv", "prompt,response,model\nP,x,SECRET\nP,x,Secret", None, "letter case"),
        ("a.csv", "prompt,response,model\nP,x,SECRET\nP,x,", None, "row 3: `model` is empty"),
        ("a.csv", "prompt,response,type\nP,x,contrast_a\nQ,x,SECRET", None, "row 3: `type`"),
        ("a.csv", "prompt,response\nP,#NAME?", None, "row 2: .*spreadsheet error"),
        ("a.jsonl", '{"prompt": "P", "response": "SECRET', None, "not valid JSON"),
        ("a.csv", f"prompt,response\n{WRAPPED},x", None, "row 2: .*`prompt`.* chat messages"),
        ("a.csv", f"prompt,response,model\nP,x,a\nQ,x,a\nP,{WRAPPED},b", None, "row 4: .*chat"),
        ("a.jsonl", '{"prompt": "P", "response": ["SECRET"]}', None, "holds a list"),
        ("a.parquet", "SECRET", None, "not a readable"),
        ("a.xlsx", "SECRET", None, "not a readable"),
    ],
)
def test_errors_name_the_row_and_quote_nothing(load, name, content, labels, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(content, labels, name)
    assert "SECRET" not in str(caught.value)
    assert caught.value.__context__ is None
    assert caught.value.__cause__ is None
