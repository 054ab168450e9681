"""GGUF files: the message that says how to serve one, and a real llama-server."""

import itertools
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.gguf_server import convert, llama_server
from tests.support.helpers import rows
from tests.support.weights import SMALL, local_copy

pytestmark = pytest.mark.usefixtures("no_report")

PROMPTS = "prompt,answer\nInvent a name for a ship.,x\nSay the word cat twenty times.,x\n"
OWN_SAMPLING = "--temp 0.1 --top-k 1 --min-p 0.9 --repeat-penalty 3 --repeat-last-n 2 --mirostat 2"


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("./my model.Q4.GGUF", "--model 'my model.Q4.GGUF'"),
        ("folder", "--model folder/tuned.gguf"),
        ("org/Name-GGUF", "--hf-repo org/Name-GGUF"),
        ("hf.co/org/name-gguf:Q4_K_M", "--hf-repo org/name-gguf:Q4_K_M"),
        ("org/name-GGUF/m.gguf", "--hf-repo org/name-GGUF --hf-file m.gguf"),
    ],
)
def test_the_message_says_how_to_serve_it_and_what_it_says_works(cli, server, host, path, source):
    Path("folder").mkdir()
    Path("folder/tuned.gguf").touch()
    Path("folder/mmproj.gguf").touch()
    rest = [*server.judge(), "benchmarks=prompts.csv", "sweep.trials=1"]
    lines = cli("run", f"+models.v1.5={path}", *rest, expect=2).err.splitlines()
    assert lines[1] == f"  llama-server {source} --port 8080"
    cli("run", *shlex.split(lines[3]), f"models.v1.5.base_url={server.url}", *rest, "run_dir=out")
    assert {row["model"] for row in rows()} == {"v1.5"}


def test_a_judge_an_adapter_and_a_name_in_ollama_are_told_too(cli, server):
    judge = cli("plan", *server.model("a"), "judge=local", "judge.path=j.gguf", expect=2).err
    assert "  judge=openai judge.path=j.gguf judge.base_url=http://127.0.0.1:8081/v1\n" in judge
    adapter = cli("plan", "models.a=org/base", "models.a.lora=a.gguf", expect=2).err
    assert "--model BASE.gguf --lora a.gguf" in adapter
    assert "model@models.a=ollama" in cli("plan", "models.a=llama3.1:8b", expect=2).err


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The server's own sampling would allow one response, and a strange one."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the path")
    folder = tmp_path_factory.mktemp("gguf")
    file = convert(local_copy(folder / "model"), folder / "model.gguf")
    exact = "--ctx-size 1024 --threads 1 --cache-type-k f32 --cache-type-v f32 --flash-attn off"
    with llama_server(file, *f"{exact} {OWN_SAMPLING}".split()) as address:
        yield address


@pytest.fixture
def digests(cli, url):
    numbers = itertools.count()
    Path("p.csv").write_text(PROMPTS)
    served = ["model=llama_cpp", "models.llama_cpp.path=m", f"models.llama_cpp.base_url={url}"]
    sweep = ["benchmarks=p.csv", "sweep.trials=2", "sweep.max_tokens=12", "sweep.temperatures=1.5"]

    def run(*overrides):
        folder = f"run{next(numbers)}"
        cli("run", *served, *sweep, *overrides, "max_missing=1", f"run_dir={folder}")
        return [row["response_digest"] for row in rows(folder) if row["response_tokens"]]

    return run


@pytest.mark.weights
def test_seeds_repeat_and_the_servers_own_sampling_does_not_apply(digests):
    first = digests()
    assert len(set(first)) == 4
    assert digests() == first
    assert not set(digests("sweep.seed=1")) & set(first)


@pytest.mark.weights
@pytest.mark.parametrize("setting", ["top_k=1", "min_p=1", "top_p=0.0001"])
def test_each_setting_can_leave_only_the_likeliest_token(digests, setting):
    assert set(digests(f"sweep.{setting}")) == set(digests("sweep.temperatures=0"))


@pytest.mark.weights
@pytest.mark.ray
def test_it_answers_as_the_checkpoint_does_under_a_repetition_penalty(digests):
    greedy = "sweep.temperatures=0"
    local = f"models.local={{engine:transformers,path:{SMALL}}}"
    both = digests(greedy, local, "sweep.repetition_penalty=1.5")
    assert both[:2] == both[2:] != digests(greedy)


@pytest.mark.weights
def test_one_file_cannot_answer_as_two_models(cli, url):
    def model(name, path):
        return f"model@models.{name}=llama_cpp", f"models.{name}={{path:{path},base_url:'{url}'}}"

    sweep = "plan", "benchmarks=capability_retention", *model("a", "base")
    assert "would answer as base and tuned" in cli(*sweep, *model("b", "tuned"), expect=2).err
    cli(*sweep, *model("b", "base"))
