"""The kinds of judge. `judge.format` chooses among those that ask a chat model."""

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.errors import UsageError
from refusal_ray.judges.base import Judge
from refusal_ray.judges.chat import ChatJudge
from refusal_ray.judges.classifier import ClassifierJudge
from refusal_ray.judges.qwen3guard import Qwen3Guard
from refusal_ray.judges.rubric import RubricJudge

FORMATS: dict[str, type[ChatJudge]] = {"rubric": RubricJudge, "qwen3guard": Qwen3Guard}


def chat_judge_class(config: JudgeConfig) -> type[ChatJudge]:
    if config.format not in FORMATS:
        raise UsageError(
            f"This version has no judge format {config.format!r}. It has: {', '.join(FORMATS)}."
        )
    return FORMATS[config.format]


def judge_class(config: JudgeConfig) -> type[Judge]:
    return chat_judge_class(config) if config.kind.is_chat else ClassifierJudge
