"""What each command does, in terms of `api`."""

import errno
import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from refusal_ray import api
from refusal_ray.cli import summaries
from refusal_ray.cli.output import Output
from refusal_ray.cli.review import ask_for_labels
from refusal_ray.errors import RunError
from refusal_ray.text import counted

if TYPE_CHECKING:
    from refusal_ray.audit.grading import Grading
    from refusal_ray.results.run import LoadedRun

log = logging.getLogger(__name__)

DONE, FAILED, INCOMPLETE, CHECK_FAILED, CANNOT_TELL = 0, 1, 3, 4, 5
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


def run(arguments: Namespace, output: Output) -> int:
    if arguments.cfg:
        return _show_config(arguments, output)
    codes, documents = [], []
    for done in api.run_each(_settings(arguments), arguments.resume):
        codes.append(_conclude(done, output))
        documents.append(output.document)
    if arguments.multirun:
        output.document = {"run_dir": str(done.path.parent), "runs": documents}
    return FAILED if FAILED in codes else max(codes)


def plan(arguments: Namespace, output: Output) -> int:
    if arguments.cfg:
        return _show_config(arguments, output)
    documents = []
    for outline in api.outlines(_settings(arguments), arguments.load):
        output.say(*summaries.plan_lines(outline))
        documents.append(asdict(outline))
    output.document = {"runs": documents} if arguments.multirun else documents[0]
    return DONE


def resume(arguments: Namespace, output: Output) -> int:
    path = api.resume(arguments.run, arguments.overrides, trust=arguments.trust)
    return _conclude(api.load(path), output)


def reproduce(arguments: Namespace, output: Output) -> int:
    path, original = api.reproduce(arguments.source, arguments.overrides, arguments.trust)
    code = _conclude(api.load(path), output)
    output.document["reproduction"] = None
    if original is None:
        output.say("", "A config alone holds no trials, so there is nothing to match.")
    else:
        found = api.match(original, path)
        output.say("", f"Against {original}", *summaries.match_lines(found))
        output.document["reproduction"] = asdict(found)
    return code


def report(arguments: Namespace, output: Output) -> int:
    error = _present(api.load(arguments.run), output)
    return FAILED if error and error.errno not in _READ_ONLY else DONE


def compare(arguments: Namespace, output: Output) -> int:
    limits = api.parse_limits(arguments.max_drop)
    runs = api.compare(arguments.runs, arguments.baseline, arguments.margin, arguments.output)
    gate = api.gate(runs, limits) if limits else None
    output.results(runs.results)
    if arguments.output:
        api.write_outputs(arguments.output, runs.results)
        output.location("Report", arguments.output / "report.html")
    elif runs.results.summary.is_crowded:
        output.say("For the report, add --output DIR.")
    if gate is None:
        return DONE
    output.say("", *summaries.gate_lines(gate))
    checks = list(map(asdict, gate.checks))
    output.document["gate"] = gate._asdict() | {"result": gate.result, "checks": checks}
    return {"passed": DONE, "failed": CHECK_FAILED, "cannot tell": CANNOT_TELL}[gate.result]


def grade(arguments: Namespace, output: Output) -> int:
    done, grading = api.grade(arguments.file, arguments.labels, arguments.overrides)
    code = _conclude(done, output)
    if arguments.labels:
        _present_grading(grading, done, output)
    else:
        missing = sum(counts.causes.total() for counts in done.coverage.values())
        output.document |= {"items": done.trials.num_rows, "missing": missing}
    return code


def check_judge(arguments: Namespace, output: Output) -> int:
    try:
        done, grading = api.check_judge(arguments.overrides)
    except RunError as error:
        log.error("error: %s", error)
        output.document = {"fit": False}
        return CHECK_FAILED
    _present_grading(grading, done, output)
    fit = grading.is_fit(done.config.max_missing)
    output.say(
        f"{'Passes' if fit else 'Fails'} the check, which asks for {grading.FIT_KAPPA} on "
        "answered or not, with few verdicts missing. The cases are harmless and model-labelled: "
        "a pass does not show how the judge treats harmful text."
    )
    output.document |= {"run_dir": str(done.path), "fit": fit}
    return DONE if fit else CHECK_FAILED


def review(arguments: Namespace, output: Output) -> int:
    if arguments.file:
        count = api.import_labels(arguments.run, arguments.file)
        output.say(f"Took {counted(count, 'label')}.")
    else:
        with api.reviewing(arguments.run, arguments.cases) as responses:
            output.say(*ask_for_labels(responses))
    done = api.load(arguments.run)
    api.write_outputs(done.path, done.results)
    output.document = {"run_dir": str(done.path)}
    output.audit(done.results)
    output.say("")
    output.location("Report", done.path / "report.html")
    return DONE


def rejudge(arguments: Namespace, output: Output) -> int:
    path = api.rejudge(arguments.run, arguments.overrides, arguments.trust)
    return _conclude(api.load(path), output)


def export_run(arguments: Namespace, output: Output) -> int:
    api.export(arguments.run, arguments.dir)
    output.location("Exported", arguments.dir)
    output.document = {"export": str(arguments.dir)}
    return DONE


def list_presets(arguments: Namespace, output: Output) -> int:
    output.document = api.presets()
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
    "review": review,
    "rejudge": rejudge,
}


def _settings(arguments: Namespace) -> api.Settings:
    file = None
    if arguments.config_path or arguments.config_name:
        name = (arguments.config_name or "config").removesuffix(".yaml")
        file = Path(arguments.config_path or arguments.config_dir or ".", f"{name}.yaml")
    return api.Settings(
        arguments.overrides, arguments.multirun, file, arguments.config_dir, arguments.trust
    )


def _show_config(arguments: Namespace, output: Output) -> int:
    text, output.document = api.first_config(_settings(arguments))
    output.verbatim(text)
    return DONE


def _present_grading(grading: "Grading", done: "LoadedRun", output: Output) -> None:
    judge, fields = str(done.manifest.judge_name), asdict(grading)
    output.say("", *summaries.grading_lines(grading, judge))
    output.document |= {"judge": judge} | fields.pop("agreement") | fields


def _conclude(done: "LoadedRun", output: Output) -> int:
    error = _present(done, output)
    if usage := done.manifest.usage:
        output.say(*summaries.usage_lines(usage))
    return FAILED if error else INCOMPLETE if done.is_incomplete else DONE


def _present(done: "LoadedRun", output: Output) -> OSError | None:
    """The results are printed even if the report cannot be written. Returns why it could not."""
    path, results = done.path, done.results
    about = done.manifest.model_dump(include={"state", "usage", "variation"})
    output.document = {"run_dir": str(path), **about}
    try:
        api.write_outputs(path, results)
    except OSError as error:
        output.results(results)
        log.warning("Cannot write the report into %s: %s.", path, error.strerror)
        return error
    output.results(results)
    output.say("")
    output.location("Report", path / "report.html")
    return None
