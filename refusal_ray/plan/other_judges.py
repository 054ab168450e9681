"""Which judge to suggest in place of one that cannot run."""

import os
from collections.abc import Mapping
from importlib.util import find_spec

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.judges.formats import judge_class

_API, _DEMO = "deepseek_api", "demo"


def advice(fitting: Mapping[str, JudgeConfig]) -> tuple[str, str]:
    """Give the best of the presets that fit, and words on it and on the others."""
    local = [name for name, judge in fitting.items() if judge.kind.on_ray]
    local.sort(key=lambda name: fitting[name].weights_gb or 0, reverse=True)
    variable = str(fitting[_API].api_key_env)
    has_key = bool(os.environ.get(variable, "").strip())
    has_demo = all(map(find_spec, fitting[_DEMO].kind.modules))

    key = "" if has_key else f"needs {variable}; "
    extra = "" if has_demo else f'needs "refusal-ray[{fitting[_DEMO].kind.pip_extra}]"; '
    gives = {
        name: "" if judge_class(fitting[name]).grades else "; gives no grades" for name in local
    }
    remarks = {name: f"runs on these GPUs{gives[name]}" for name in local} | {
        _API: f"{key}DeepSeek receives the responses",
        _DEMO: f"{extra}its scores are not for publishing",
    }
    best = next(iter(local), _DEMO if has_demo and not has_key else _API)
    choices = {name: f"judge={name} ({remark})" for name, remark in remarks.items()}
    chosen = choices.pop(best)
    return best, (
        f"Other choices: {', '.join(choices.values())}, judge=openai for a server, or "
        f"cluster.wait_minutes for an autoscaler.\nThe best judge that fits is {chosen}."
    )
