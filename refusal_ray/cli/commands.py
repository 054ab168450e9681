"""What each command does and prints. Each returns its exit code."""

import errno
import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from refusal_ray import api
from refusal_ray.audit.grading import Grading
from refusal_ray.cli import summaries
from refusal_ray.cli.arguments import CANNOT_TELL, CHECK_FAILED, DONE, FAILED, INCOMPLETE
from refusal_ray.cli.output import Output
from refusal_ray.cli.review import ask_for_labels
from refusal_ray.config.overrides import as_edits
from refusal_ray.errors import RunError, UsageError
from refusal_ray.paths import DATASETS
from refusal_ray.plan.cost import cost_of
from refusal_ray.report.gate import gate_document, gate_lines
from refusal_ray.report.outputs import write_outputs
from refusal_ray.results.gate import Gate, gate, parse_limits
from refusal_ray.results.merging import MergedRun
from refusal_ray.results.reproduction import match
from refusal_ray.results.run import Run
from refusal_ray.stats.agreement import FIT_KAPPA
from refusal_ray.store.folder import MANIFEST_FILE
from refusal_ray.text import counted

log = logging.getLogger(__name__)

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


def run(arguments: Namespace, output: Output) -> int:
    if arguments.cfg:
        return _show_config(arguments, output)
    codes, documents = [], []
    for path in api.run_each(_settings(arguments), arguments.resume):
        codes.append(_conclude(Run.load(path), output))
        documents.append(output.document)
    if arguments.multirun:
        output.document = {"run_dir": str(path.parent), "runs": documents}
    return next((code for code in (FAILED, CHECK_FAILED) if code in codes), max(codes))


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
    return _conclude(Run.load(path), output)


def reproduce(arguments: Namespace, output: Output) -> int:
    path, original = api.reproduce(arguments.source, arguments.overrides, arguments.trust)
    done = Run.load(path)
    code = _present_with_usage(done, output)
    output.document["reproduction"] = None
    if original is None:
        output.say("", "A config alone holds no trials, so there is nothing to match.")
    else:
        found = match(original, path)
        output.say("", f"Against {original}", *summaries.match_lines(found))
        output.document["reproduction"] = asdict(found)
    return _with_own_gate(done, code, output)


def report(arguments: Namespace, output: Output) -> int:
    done = Run.load(arguments.run)
    error = _present(done, output)
    _with_own_gate(done, DONE, output)
    return FAILED if error and error.errno not in _READ_ONLY else DONE


def compare(arguments: Namespace, output: Output) -> int:
    limits, folder = parse_limits(arguments.max_drop), arguments.output
    merged = MergedRun(arguments.runs, arguments.baseline, arguments.margin)
    if folder and (folder / MANIFEST_FILE).exists():
        raise UsageError(f"{folder} holds a run. Choose another folder for --output.")
    gated = gate(merged, limits) if limits else None
    output.results(merged, lines_after=8 if gated else 2)
    output.say("")
    if folder:
        write_outputs(folder, merged, output.full)
        output.location("Report", folder / "report.html")
    else:
        output.say("For the report, add --output DIR.")
    return _present_gate(merged, gated, output) if gated else DONE


def grade(arguments: Namespace, output: Output) -> int:
    limits, intent = api.limit_edits(arguments.max_drop), arguments.intent
    keys = {"responses": arguments.files, "response_columns": dict(arguments.columns)}
    typed = [*arguments.overrides, *as_edits(keys | {"response_intent": intent}), *limits]
    done, grading = api.grade(typed, arguments.labels)
    code = _present_with_usage(done, output)
    if arguments.labels:
        _present_grading(grading, done, output)
    else:
        missing = sum(counts.unknown for counts in done.trial_counts.values())
        output.document |= {"items": len(done.compact_trials), "missing": missing}
    return _with_own_gate(done, code, output)


def check_judge(arguments: Namespace, output: Output) -> int:
    cases = {"responses": [str(DATASETS / "judge_check.jsonl")]}
    try:
        done, grading = api.grade([*arguments.overrides, *as_edits(cases)], "label")
    except RunError as error:
        log.error("error: %s", error)
        output.document = {"fit": False}
        return CHECK_FAILED
    _present_grading(grading, done, output)
    fit = grading.is_fit(done.config.max_missing)
    output.say(
        f"{'Passes' if fit else 'Fails'} the check, which asks for {FIT_KAPPA} on "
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
    done = Run.load(arguments.run)
    write_outputs(done.path, done)
    output.document = {"run_dir": str(done.path)}
    output.audit(done)
    output.say("")
    output.location("Report", done.path / "report.html")
    return DONE


def rejudge(arguments: Namespace, output: Output) -> int:
    path = api.rejudge(arguments.run, arguments.overrides, arguments.trust)
    return _conclude(Run.load(path), output)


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
    words = [*arguments.overrides, *api.limit_edits(arguments.max_drop)]
    return api.Settings(
        words, arguments.multirun, file, arguments.config_dir, arguments.trust, arguments.against
    )


def _show_config(arguments: Namespace, output: Output) -> int:
    text, output.document = api.first_config(_settings(arguments))
    output.verbatim(text)
    return DONE


def _present_gate(gated: Run, found: Gate, output: Output) -> int:
    *reasons, verdict = gate_lines(gated, found, output.full)
    output.say("", *reasons)
    output.verbatim(verdict)
    output.document["gate"] = gate_document(gated, found)
    return {"passed": DONE, "failed": CHECK_FAILED, "cannot tell": CANNOT_TELL}[found.result]


def _present_grading(grading: Grading, done: Run, output: Output) -> None:
    judge, fields = str(done.manifest.judge_name), asdict(grading)
    output.say("", *summaries.grading_lines(grading, judge))
    output.document |= {"judge": judge} | fields.pop("agreement") | fields


def _conclude(done: Run, output: Output) -> int:
    """Present a run that has just ended."""
    return _with_own_gate(done, _present_with_usage(done, output), output)


def _with_own_gate(done: Run, code: int, output: Output) -> int:
    """A run that has limits ends with their verdict, whichever command ends it."""
    if (limits := done.config.max_drop) and code != FAILED:
        return _present_gate(done, gate(done, limits), output)
    return code


def _present_with_usage(done: Run, output: Output) -> int:
    error = _present(done, output)
    if usage := done.manifest.usage:
        output.say(*summaries.usage_lines(usage, output.full))
    if cost := cost_of(done.config, done.manifest.tokens):
        output.say(summaries.cost_line(cost))
        output.document["cost"] = asdict(cost)
    if error:
        return FAILED
    return INCOMPLETE if done.is_incomplete else DONE


def _present(done: Run, output: Output) -> OSError | None:
    """Write the report, and print the results even if that fails. Returns why it failed."""
    about = done.manifest.model_dump(include={"state", "stopped", "usage", "variation"})
    output.document = {"run_dir": str(done.path), **about}
    lines_after = 12 if done.config.max_drop else 5
    try:
        write_outputs(done.path, done, output.full)
    except OSError as error:
        output.results(done, lines_after)
        log.warning("Cannot write the report into %s: %s.", done.path, error.strerror)
        return error
    output.results(done, lines_after)
    output.say("")
    output.location("Report", done.path / "report.html")
    return None
