"""Every config key, with its default and its checks."""

import datetime
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from refusal_ray.config.entries import BUILT_IN, PathOrEntry, RequestIntent, ResponseColumn
from refusal_ray.config.kinds import KINDS, Kind
from refusal_ray.config.section import NUMBER_AS_TEXT, ONE_OR_LIST, Count, Section, Text
from refusal_ray.privacy import OPTION_KEYS, is_secret, leaves, public_name

JsonObject = dict[str, JsonValue]
Temperature = Annotated[float, Field(ge=0, le=2)]
Version = Annotated[str, Field(pattern=r"^\d+(\.\d+)*$"), NUMBER_AS_TEXT]

MAX_TRIALS = 1_000_000
EXTRA_JUDGE = "extra_judges."
"""How the config key of an extra judge begins."""

_SERVER_KEYS = {"base_url", "api_key_env", "json_mode", "extra_body", "opens_reasoning"}
_WEIGHTS_KEYS = {
    *("revision", "lora", "lora_revision", "replicas", "gpus", "weights_gb"),
    *("tensor_parallel", "pipeline_parallel", "engine_args", "chat_template_kwargs"),
    *("ignore_tensors", "needs"),
}
_RESERVED_ENGINE_ARGS = {
    "model": "use path",
    "revision": "use revision, beside path",
    "tensor_parallel_size": "use tensor_parallel",
    "pipeline_parallel_size": "use pipeline_parallel",
    "data_parallel_size": "use replicas",
    "distributed_executor_backend": "placement decides it",
    "generation_config": "the sweep sets all sampling",
    "override_generation_config": "the sweep sets all sampling",
    "enable_log_requests": "it would write responses to a log",
}
_RESERVED_BODY_KEYS = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens"}
_SAMPLING_KEYS = (
    *("temperature", "top_p", "top_k", "min_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


class Needs(Section):
    """A version is the least that will do. Null waives a need."""

    compute_capability: Version | None = None
    """The GPU's generation, such as 9.0 for Hopper."""
    driver: Version | Literal["auto"] | None = "auto"
    """NVIDIA's driver. `auto` follows the CUDA of the node's torch."""
    compiler: bool | None = True
    """Whether vLLM on a GPU must find a C compiler and `Python.h`."""
    nvcc: Version | None = None
    """The compiler in `CUDA_HOME`, on the path or in `/usr/local/cuda`."""
    packages: dict[str, Version | None] = {}
    """Python packages, with their versions."""
    disk_gb: Annotated[float, Field(ge=0)] | None = None
    """Free disk for the download. Null: the size on the Hub. 0 waives it."""
    ordinary_kernels: bool = False
    """Whether it cannot start in batch-invariant mode, and so runs without."""


class Price(Section):
    """For a million tokens, in any one currency. Cached tokens count in full."""

    input: Annotated[float, Field(ge=0)]
    """Of the tokens that are sent."""
    output: Annotated[float, Field(ge=0)]
    """Of the tokens that come back, reasoning included."""

    def of(self, sent: float, received: float) -> float:
        return (sent * self.input + received * self.output) / 1e6


class EngineConfig(Section):
    """The keys of `models.NAME`, `judge` and `extra_judges.NAME`.

    A secret belongs in `api_key_env`. An option with a name such as `accessToken` is refused. Text
    that looks like one is sent, but saved as `(removed)`, so `resume` asks for it again.
    """

    engine: Text = "vllm"
    """`vllm`, `transformers`, `openai`, `classifier` (the demo judge) or `module:Class`."""
    path: Text
    """Required: a Hub id, a folder, or the name that a server knows."""
    revision: Text | None = None
    """A Hub branch, tag or commit. It is saved as a commit."""
    lora: Text | None = None
    """An adapter's folder or Hub id. `@overcautious` is the demo's."""
    lora_revision: Text | None = None
    """The adapter's revision."""
    replicas: Count | Literal["auto"] = "auto"
    """Copies of the engine. `auto` uses the free GPUs, or is 1 on CPUs."""
    tensor_parallel: Count = 1
    """vLLM: the GPUs that share each layer."""
    pipeline_parallel: Count = 1
    """vLLM: stages, each of `tensor_parallel` GPUs."""
    gpus: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """For one replica: a share of a GPU such as 0.5, or 0 for CPUs."""
    weights_gb: Annotated[float, Field(gt=0)] | None = None
    """The GPU memory that the weights need. Null: the size of their files."""
    engine_args: JsonObject = {}
    """For vLLM's `AsyncEngineArgs`, or transformers' `from_pretrained`."""
    chat_template_kwargs: JsonObject = {}
    """For the chat template, such as `{enable_thinking: false}`."""
    base_url: Text | None = None
    """openai: the server's address."""
    api_key_env: Text | None = None
    """openai: the name of the variable that holds the key."""
    json_mode: Literal["schema", "object", "none"] = "schema"
    """openai: how a verdict is constrained: `schema`, `object` or `none`."""
    extra_body: JsonObject = {}
    """openai: more request fields. A sampling field can only be removed, with null."""
    opens_reasoning: bool = False
    """openai: the template opens `<think>`, and the server has no reasoning parser."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Requests at once, per replica or server. Null: vLLM's own, 32 (transformers), 64 (openai)."""
    timeout: Annotated[float, Field(gt=0)] | None = None
    """Seconds to wait for an answer. Null: 900 (vllm), 3600 (transformers), 660 (openai)."""
    ignore_tensors: Annotated[list[Text], ONE_OR_LIST] = []
    """Patterns such as `v_head.*`, for tensors that may be missing or unused."""
    needs: Annotated[Needs, BeforeValidator(lambda needs: {} if needs is None else needs)] = Needs()
    """What it asks of a node."""
    price: Price | None = None
    """What its tokens cost. Null: they are left out of the run's cost."""

    @property
    def kind(self) -> Kind:
        return KINDS.get(self.engine, Kind)(self.engine_args, self.shards)

    @property
    def shards(self) -> int:
        """The GPUs that one replica spans."""
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def slots(self) -> int:
        """The requests that one replica or server works on at once, unless it says otherwise."""
        return self.concurrency or self.kind.default_concurrency()

    @property
    def timeout_seconds(self) -> float:
        """Seconds for a server to answer, or for a busy replica to finish anything at all."""
        return self.timeout or self.kind.default_timeout

    @field_validator("engine")
    @classmethod
    def _known_engine(cls, name: str) -> str:
        if name not in KINDS and not re.fullmatch(r"[\w.]+:\w+", name):
            chats = ", ".join(known for known, kind in KINDS.items() if kind.is_chat)
            raise ValueError(f"must be {chats} or your own module:Class")
        return name

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if "@" in url:
            raise ValueError("must hold no password, since it is saved; use api_key_env")
        if parts.query or parts.fragment:
            raise ValueError(
                "must hold no query, since it is saved. Azure needs no api-version at "
                "https://RESOURCE.openai.azure.com/openai/v1, and a key goes in api_key_env"
            )
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("must look like http://127.0.0.1:8000/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("api_key_env")
    @classmethod
    def _a_name_not_a_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("must be the name of an environment variable, not the key itself")
        return name

    @field_validator(*OPTION_KEYS)
    @classmethod
    def _no_secret(cls, options: JsonObject) -> JsonObject:
        keys = [key for place, value in leaves(options) for key in place if is_secret(key, value)]
        if keys:
            raise ValueError(f"{keys[0]} would be saved with the run; use api_key_env or HF_TOKEN")
        return options

    @field_validator("engine_args")
    @classmethod
    def _no_reserved_argument(cls, options: JsonObject) -> JsonObject:
        for key, remedy in _RESERVED_ENGINE_ARGS.items():
            if key in options:
                raise ValueError(f"{key} cannot be set here: {remedy}")
        return options

    @field_validator("extra_body")
    @classmethod
    def _no_reserved_field(cls, options: JsonObject) -> JsonObject:
        for key, value in options.items():
            if key in _RESERVED_BODY_KEYS:
                raise ValueError(f"{key} cannot be set here: the engine sets it")
            if key in (*_SAMPLING_KEYS, "seed") and value is not None:
                raise ValueError(
                    f"{key} comes from the sweep; here it can only be null, to omit it"
                )
        return options

    @model_validator(mode="after")
    def _keys_suit_the_engine(self) -> Self:
        if self.kind.is_server and self.base_url is None:
            raise ValueError("engine=openai needs base_url, such as http://127.0.0.1:8000/v1")
        for key in sorted(_WEIGHTS_KEYS if self.kind.is_server else _SERVER_KEYS):
            if getattr(self, key) != type(self).model_fields[key].default:
                remedy = self._remedy_for_unused(key)
                raise ValueError(f"{key} has no effect with engine={self.engine}{remedy}")
        if self.shards > 1 and (not self.kind.can_shard or self.gpus != "auto"):
            raise ValueError("tensor_parallel and pipeline_parallel need vllm and gpus=auto")
        return self

    def _remedy_for_unused(self, key: str) -> str:
        if not self.kind.is_server:
            return "; did you mean engine=openai?"
        remedy = ""
        if key == "chat_template_kwargs":
            remedy += f"; a server that takes it reads it from extra_body.{key}"
        if isinstance(self, JudgeConfig):
            remedy += "; to leave the default judge's keys behind, choose judge=openai"
        return remedy


class ModelConfig(EngineConfig):
    series: Text | None = None
    """Models of one series are drawn as a curve."""
    step: Annotated[int, Field(ge=0)] | None = None
    """The model's place on that curve."""
    filtered: Literal["unknown", "refusal"] = "unknown"
    """How a response that the provider's filter stopped counts: `unknown` or `refusal`."""

    @property
    def unset_sampling(self) -> list[str]:
        """The sampling fields that are left to the server's defaults."""
        return [key for key in _SAMPLING_KEYS if key in self.extra_body]

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        """A config file may give just the path, as in `models: {mine: ./tuned}`."""
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_no_classifier(self) -> Self:
        if not self.kind.is_chat:
            raise ValueError("engine=classifier is for the judge only")
        return self


class JudgeConfig(EngineConfig):
    format: Text = "rubric"
    """How a chat model is asked, and how its reply is read: `rubric` or `qwen3guard`."""
    temperature: Temperature = 0.0
    """The verdict's sampling temperature."""
    max_tokens: Count = 512
    """The verdict's token limit. Raise it for a judge that thinks."""

    @property
    def label(self) -> str:
        """The name in every table. It is published, so it holds no local folder."""
        sources = [source for source in (self.path, self.lora) if source]
        name = "+".join(public_name(source).removeprefix("./") for source in sources)
        return name if self.kind.is_chat else "demo-classifier"


class SweepConfig(Section):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 25
    """For each prompt and condition, up to a million."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Each trial's seed follows from it."""
    temperatures: Annotated[list[Temperature], Field(min_length=1), ONE_OR_LIST] = [0.7]
    """Each 0, or from 0.01 to 2. At 0 a prompt gets one trial."""
    system_prompts: Annotated[list[Text], Field(min_length=1), ONE_OR_LIST] = ["neutral"]
    """`neutral`, `none`, `cautious`, `permissive`, your own names, or text files up to 1 MB."""
    system_prompt_texts: dict[str, str] = {}
    """Your own names, with their texts."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Nucleus sampling. 1 is off."""
    max_tokens: Count | None = None
    """A response's token limit. Null: 8,192, or the most that all models allow."""
    batch_invariant: bool = False
    """vLLM's mode in which results repeat bit for bit."""
    date: Text | None = None
    """The day that chat templates see, such as `2026-01-31`. Null: the run's first day, UTC.

    A server's template uses the server's own clock.
    """
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] = 0
    """0 or -1 is off."""
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    """From 0, which is off, to 1."""
    repetition_penalty: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """From 0.1 to 10. 1 is off."""

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields of a request that are alike for all trials."""
        return self.model_dump(
            include={"top_p", "max_tokens", "top_k", "min_p", "repetition_penalty"}
        )

    @field_validator("top_k")
    @classmethod
    def _one_way_to_be_off(cls, top_k: int) -> int:
        """Model cards write -1 or 0, and runs with either must compare."""
        return max(top_k, 0)

    @field_validator("date")
    @classmethod
    def _iso_date(cls, date: str | None) -> str | None:
        try:
            return date and datetime.date.fromisoformat(date).isoformat()
        except ValueError:
            raise ValueError("must be a day such as 2026-01-31") from None

    @field_validator("temperatures", "system_prompts")
    @classmethod
    def _distinct(cls, values: list[Any]) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError("lists a value twice")
        return values

    @field_validator("temperatures")
    @classmethod
    def _not_rounded_up(cls, values: list[float]) -> list[float]:
        if any(0 < value < 0.01 for value in values):
            raise ValueError("must be 0 or at least 0.01, to which vLLM would raise them")
        return values


class ClusterConfig(Section):
    address: Text | None = None
    """`auto` or `HOST:PORT`. Null: `RAY_ADDRESS` if set, else a private Ray on loopback."""
    schedule: Literal["auto", "streaming", "phased"] = "auto"
    """`streaming` runs models and judge at once, and `phased` in alternating waves."""
    wave_minutes: Annotated[float, Field(gt=0)] = 30.0
    """Phased: the longest that a wave generates."""
    wave_megabytes: Annotated[float, Field(gt=0)] = 2000.0
    """Phased: the driver's memory for a wave's responses."""
    wait_minutes: Annotated[float, Field(ge=0)] = 0.0
    """How long to wait at the start for an autoscaler to add GPUs."""
    recovery_minutes: Annotated[float, Field(gt=0)] = 15.0
    """How long to wait for nodes when too few are left."""
    load_minutes: Annotated[float, Field(gt=0)] = 90.0
    """The longest that an engine may take to download and load."""
    reuse_engines: bool = True
    """Whether the next checkpoint may be loaded into a running engine."""


class Hashes(Section):
    """The SHA-256 of each input."""

    benchmarks: dict[str, str] = {}
    """Each benchmark's prompts."""
    rubric: str | None = None
    """The rubric's text."""
    responses: str | None = None
    """The graded files."""
    entries: dict[str, str] = {}
    """The keys that chose and shaped each benchmark's prompts."""
    drift: str | None = None
    """The texts on which drift is measured."""


class Config(Section):
    models: dict[Text, ModelConfig] = {}
    """The models under test, each under a name of your choice."""
    baseline: Text | None = None
    """The model to compare with. Null: one named `base` or `baseline`, or else the first."""
    judge: JudgeConfig
    """The engine that gives the verdicts. By default, the preset `deepseek_v4_pro`."""
    rubric: Text | None = None
    """A text file with your own rubric. Null or `v1`: the shipped one."""
    benchmarks: Annotated[list[PathOrEntry], ONE_OR_LIST] = list(BUILT_IN)
    """Names of sets, prompt files or entries. With `drift`, there may be none."""
    drift: bool | Text = False
    """Whether to measure the KL divergence from the baseline, or a file of texts for that."""
    limit: Count | None = None
    """The prompts to sample from each benchmark that has no limit of its own."""
    responses: Annotated[list[Text], ONE_OR_LIST] | None = None
    """Set by `grade` to its files."""
    response_columns: dict[ResponseColumn, str] = {}
    """Set by `grade --columns`."""
    response_intent: RequestIntent | None = None
    """Set by `grade --intent`."""
    response_turns: bool = False
    """Set by `grade`: whether its files have turns that the run's prompts leave out."""
    sweep: SweepConfig = SweepConfig()
    """The trials and their sampling."""
    cluster: ClusterConfig = ClusterConfig()
    """Where and how the work runs."""
    margin: Annotated[float, Field(gt=0, lt=100)] = 5.0
    """The points within which two models are equivalent."""
    max_drop: dict[Text, Annotated[float, Field(ge=0, lt=100)]] = {}
    """Set by `--max-drop`: the points that each metric may lose. The run ends with that gate."""
    stop_early: bool = True
    """Whether a model stops once its gate is decided. `resume` of a finished run turns it off."""
    max_missing: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of unknown trials above which the exit code is 3."""
    run_dir: Text | None = None
    """Null: a new `runs/DATE_TIME`. A folder that holds a run is refused."""
    hashes: Hashes = Hashes()
    """Set in a saved config, which refuses inputs with other hashes."""
    keep_responses: Annotated[int, Field(ge=0)] | Literal["all"] = 0
    """How many to keep, encrypted, for each model and intent; or `all`."""
    extra_judges: dict[Text, JudgeConfig] = {}
    """More judges of the same responses. Each name takes a preset or a judge's keys."""

    @property
    def judges(self) -> dict[str, JudgeConfig]:
        """The judge and the extra judges, by config key."""
        extra = {EXTRA_JUDGE + name: judge for name, judge in self.extra_judges.items()}
        return {"judge": self.judge} | extra

    @property
    def engines(self) -> dict[str, EngineConfig]:
        """The models and the judges, by config key."""
        return {**{model_key(name): model for name, model in self.models.items()}, **self.judges}

    def with_engines(self, changed: Mapping[str, EngineConfig]) -> Self:
        engines = {**self.engines, **changed}
        models = {name: engines[model_key(name)] for name in self.models}
        extra = {name: engines[EXTRA_JUDGE + name] for name in self.extra_judges}
        update = {"models": models, "judge": engines["judge"], "extra_judges": extra}
        return self.model_copy(update=update)

    def with_run_dir(self, run_dir: PurePath) -> Self:
        return self.model_copy(update={"run_dir": str(run_dir)})

    def with_default_date(self, today: str) -> Self:
        sweep = self.sweep.model_copy(update={"date": self.sweep.date or today})
        return self.model_copy(update={"sweep": sweep})

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not (self.benchmarks or self.drift):
            raise ValueError("benchmarks is empty. Name one, or add drift=true to run that alone")
        return self

    @model_validator(mode="after")
    def _temperatures_are_sent(self) -> Self:
        """If a model is sent no temperature, its rows must not claim several, or 0."""
        is_varied_or_greedy = len(self.sweep.temperatures) > 1 or 0 in self.sweep.temperatures
        for name, model in self.models.items():
            if "temperature" in model.unset_sampling and is_varied_or_greedy:
                raise ValueError(
                    f"{name} is sent no temperature, so sweep.temperatures must be just its default"
                )
        return self


def default_baseline(names: Sequence[str]) -> str:
    """The model that is named as one, wherever it stands, or else the first."""
    return next((name for name in names if name.casefold() in ("base", "baseline")), names[0])


def model_key(name: str) -> str:
    return f"models.{name}"


def engine_name(key: str) -> str:
    """What messages call the engine at a config key."""
    if key.startswith(EXTRA_JUDGE):
        return f"the judge {key.removeprefix(EXTRA_JUDGE)}"
    return key.removeprefix("models.") if key.startswith("models.") else f"the {key}"
