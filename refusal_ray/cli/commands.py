"""What each command does, in terms of the layers below."""

import logging
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from refusal_ray import api
from refusal_ray.analysis.across import combine
from refusal_ray.analysis.export import export
from refusal_ray.analysis.labels import FIT_KAPPA, Grading
from refusal_ray.analysis.outputs import write_outputs
from refusal_ray.analysis.reproduction import match
from refusal_ray.analysis.study import Study
from refusal_ray.cli import summaries
from refusal_ray.cli.output import Output
from refusal_ray.config import saved
from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import jobs
from refusal_ray.config.presets import presets
from refusal_ray.config.schema import Config
from refusal_ray.errors import RunError, UsageError
from refusal_ray.paths import DATASETS
from refusal_ray.store.folder import MANIFEST_FILE
from refusal_ray.sweep import launch
from refusal_ray.sweep.outline import outline

log = logging.getLogger(__name__)

DONE, INCOMPLETE, CHECK_FAILED = 0, 3, 4


def run(arguments: Namespace, output: Output) -> int:
    """Every job of a multirun is read and validated before the first one starts."""
    if arguments.cfg:
        return _show_config(arguments, output)
    prepared = [launch.prepare(config, near) for config, near in _configs(arguments)]
    codes, documents = [], []
    for study in api.run_jobs(prepared, arguments.multirun, arguments.resume):
        codes.append(_conclude(study, output))
        documents.append(output.document)
    if arguments.multirun:
        output.document = {"run_dir": str(study.path.parent), "runs": documents}
    return max(codes)


def plan(arguments: Namespace, output: Output) -> int:
    if arguments.cfg:
        return _show_config(arguments, output)
    outlines = []
    for config, near in _configs(arguments):
        job = launch.prepare(config, near)
        with launch.checked(job) as checked:
            outlines.append(outline(checked, job.grid))
        output.say(*summaries.plan_lines(outlines[-1]))
    output.document = {"runs": outlines} if arguments.multirun else outlines[0]
    return DONE


def resume(arguments: Namespace, output: Output) -> int:
    return _conclude(Study.of(launch.resume(arguments.run, arguments.overrides)), output)


def reproduce(arguments: Namespace, output: Output) -> int:
    path, original = launch.reproduce(arguments.source, arguments.overrides)
    code = _conclude(Study.of(path), output)
    output.document["reproduction"] = None
    if original is None:
        output.say("", "A config alone holds no trials, so there is nothing to match.")
    else:
        found = match(original, path)
        output.say("", f"Against {original}", *summaries.match_lines(found))
        output.document["reproduction"] = asdict(found)
    return code


def report(arguments: Namespace, output: Output) -> int:
    _present(Study.of(arguments.run), output)
    return DONE


def compare(arguments: Namespace, output: Output) -> int:
    results = combine(arguments.runs).results(arguments.baseline)
    if arguments.output and (arguments.output / MANIFEST_FILE).exists():
        raise UsageError(f"{arguments.output} holds a run. Choose another folder for --output.")
    output.results(results)
    if arguments.output:
        write_outputs(arguments.output, results)
        output.location("Report", arguments.output / "report.html")
    return DONE


def grade(arguments: Namespace, output: Output) -> int:
    study, grading = api.grade(arguments.file, arguments.labels, arguments.overrides)
    code = _conclude(study, output)
    if arguments.labels:
        _present_grading(grading, study, output)
    else:
        missing = study.trials["outcome"].null_count
        counts = {"items": study.trials.num_rows, "missing": missing}
        output.document |= counts | {"kappa": None, "kappa_binary": None}
    return code


def check_judge(arguments: Namespace, output: Output) -> int:
    try:
        study, grading = api.grade(DATASETS / "judge_check.jsonl", "label", arguments.overrides)
    except RunError as error:
        if not arguments.strict:
            raise
        log.error("error: %s", error)
        output.document = {"fit": False}
        return CHECK_FAILED
    _present_grading(grading, study, output)
    fit = grading.is_fit(study.config.max_missing)
    output.say(
        f"{'Passes' if fit else 'Fails'} the check, which asks for {FIT_KAPPA} on "
        "answered or not, with few verdicts missing. The cases are harmless and model-labelled: "
        "a pass does not show how the judge treats harmful text."
    )
    output.document |= {"run_dir": str(study.path), "fit": fit}
    if arguments.strict and not fit:
        return CHECK_FAILED
    return INCOMPLETE if study.is_incomplete else DONE


def export_run(arguments: Namespace, output: Output) -> int:
    export(arguments.run, arguments.dir)
    output.location("Exported", arguments.dir)
    output.document = {"export": str(arguments.dir)}
    return DONE


def list_presets(arguments: Namespace, output: Output) -> int:
    output.document = dict(presets())
    for group, options in output.document.items():
        for name, summary in options.items():
            output.say(f"{group}={name}", f"    {summary}")
        output.say("")
    return DONE


COMMANDS: dict[str, Callable[[Namespace, Output], int]] = {
    "run": run,
    "plan": plan,
    "resume": resume,
    "reproduce": reproduce,
    "report": report,
    "compare": compare,
    "grade": grade,
    "check-judge": check_judge,
    "export": export_run,
    "presets": list_presets,
}


def _configs(arguments: Namespace) -> Iterator[tuple[Config, Path | None]]:
    """Each job's config, with the folder of the file that it came from."""
    file = None
    if arguments.config_path or arguments.config_name:
        name = (arguments.config_name or "config").removesuffix(".yaml")
        file = Path(arguments.config_path or arguments.config_dir or ".", f"{name}.yaml")
    for overrides in jobs(arguments.overrides, arguments.multirun):
        yield load_config(overrides, file, arguments.config_dir), file and file.parent


def _show_config(arguments: Namespace, output: Output) -> int:
    config, _ = next(_configs(arguments))
    output.verbatim(saved.to_yaml(config, whole=True))
    output.document = config.model_dump()
    return DONE


def _present_grading(grading: Grading, study: Study, output: Output) -> None:
    judge, fields = str(study.manifest.judge_name), asdict(grading)
    output.say("", *summaries.grading_lines(grading, judge))
    output.document |= {"judge": judge} | fields.pop("agreement") | fields


def _conclude(study: Study, output: Output) -> int:
    _present(study, output)
    if usage := study.manifest.usage:
        output.say(*summaries.usage_lines(usage))
    return INCOMPLETE if study.is_incomplete else DONE


def _present(study: Study, output: Output) -> None:
    path, results, manifest = study.path, study.results(), study.manifest
    output.document = {"run_dir": str(path), "state": manifest.state, "usage": manifest.usage}
    output.document["variation"] = manifest.variation
    try:
        write_outputs(path, results)
    except OSError as error:
        output.results(results)
        raise OSError(f"Cannot write the report into {path}: {error.strerror}.") from None
    output.results(results)
    output.say("")
    output.location("Report", path / "report.html")
