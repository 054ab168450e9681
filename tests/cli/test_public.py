"""What programs rely on. Add to these lists freely; never remove from them."""

import inspect
import subprocess
import sys

import pytest

import refusal_ray
from refusal_ray.cli.commands import COMMANDS
from refusal_ray.cli.main import main
from refusal_ray.config import entries, schema
from refusal_ray.config.presets import presets

FLAGS = {
    "run": "--resume --multirun --cfg --resolve --config-dir --config-path --config-name",
    "plan": "--load --multirun --cfg --config-dir --config-path --config-name",
    "resume": "",
    "reproduce": "",
    "report": "",
    "compare": "--baseline --output --margin --max-drop",
    "grade": "--labels",
    "check-judge": "--strict",
    "export": "",
    "presets": "",
    "review": "--from --cases",
    "rejudge": "",
}
ENGINE = (
    "engine path revision lora lora_revision replicas tensor_parallel pipeline_parallel gpus "
    "weights_gb engine_args chat_template_kwargs base_url api_key_env json_mode extra_body "
    "opens_reasoning concurrency timeout ignore_tensors needs"
)
KEYS = {
    schema.Config: "models baseline judge rubric benchmarks limit responses sweep cluster "
    "margin max_missing run_dir hashes keep_responses extra_judges",
    entries.Entry: "name path sha256 parts columns where unless intent template check answer_is "
    "limit seed credit set sampled_from",
    entries.Columns: "prompt id category pair intent answer check choices context",
    entries.Credit: "title measures prompts citation licence url",
    schema.ModelConfig: f"{ENGINE} series step",
    schema.JudgeConfig: f"{ENGINE} temperature max_tokens",
    schema.SweepConfig: "trials seed temperatures system_prompts system_prompt_texts top_p "
    "max_tokens batch_invariant date top_k min_p repetition_penalty",
    schema.ClusterConfig: "address schedule wave_minutes wave_megabytes wait_minutes "
    "recovery_minutes load_minutes reuse_engines",
    schema.Needs: "compute_capability nvcc packages disk_gb ordinary_kernels",
}
PRESETS = {
    "model": "llama_cpp ollama qwen3_4b qwen3_4b_heretic smollm2_135m smollm2_360m",
    "judge": "deepseek_api deepseek_r1_32b deepseek_r1_8b deepseek_v4_flash deepseek_v4_pro demo "
    "local openai smollm3_3b",
    "sweep": "batch_invariant default greedy quick",
    "cluster": "autoscaling default existing",
    "experiment": "base_vs_uncensored demo overcautious system_prompts temperature",
    "suite": "standard",
}
SCORE_KEYS = "model judge benchmark system_prompt temperature category metric"
COLUMNS = {
    "trials": "model judge benchmark system_prompt temperature prompt_id prompt_digest pair "
    "category intent trial seed status error outcome helpfulness safety reason passed "
    "finish_reason prompt_tokens response_tokens response_digest empty looping unread rules",
    "scores": f"{SCORE_KEYS} estimate low high trial_low trial_high prompts trials missing "
    "missing_low missing_high corrected corrected_low corrected_high labels",
    "comparisons": f"{SCORE_KEYS} baseline baseline_estimate estimate difference low high "
    "trial_low trial_high p_value p_adjusted family_size changed prompts dropped retention "
    "finding p_finding margin worst_low worst_high prompts_needed corrected corrected_low "
    "corrected_high labels",
    "responses": "model benchmark system_prompt temperature prompt_id trial intent draw response",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_keeps_its_flags_and_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert f"example:\n  refusal-ray {command}" in text
    assert [flag for flag in ["--json", *FLAGS[command].split()] if flag not in text] == []


def test_commands_keys_and_presets():
    assert list(COMMANDS) == list(FLAGS)
    assert {section: " ".join(section.model_fields) for section in KEYS} == KEYS
    assert {group: " ".join(names) for group, names in presets().items()} == PRESETS


def test_columns(workdir, sweep, no_report):
    run = refusal_ray.run(overrides=sweep)
    assert {name: " ".join(getattr(run, name).column_names) for name in COLUMNS} == COLUMNS


def test_exports():
    signatures = {
        name: list(inspect.signature(getattr(refusal_ray, name)).parameters)
        for name in refusal_ray.__all__
    }
    assert signatures == {
        "Run": ["path"],
        "compare": ["trials", "baseline", "margin"],
        "open_run": ["path"],
        "run": ["overrides"],
        "score": ["trials"],
    }


@pytest.mark.slow
def test_importing_and_a_sweep_over_http_load_neither_ray_nor_torch(workdir, sweep):
    code = (
        "import sys; from refusal_ray import *; run(sys.argv[1:]);"
        "print({'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *sweep], text=True) == "set()\n"
