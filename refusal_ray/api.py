"""Whole operations, from overrides to a folder with its report. `run` is the public one."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from refusal_ray.analysis.labels import Grading, measure_judge
from refusal_ray.analysis.outputs import write_outputs
from refusal_ray.analysis.run import Run, open_run
from refusal_ray.analysis.study import Study
from refusal_ray.benchmarks.responses import load_responses
from refusal_ray.config.compose import load_config
from refusal_ray.errors import UsageError
from refusal_ray.store.folder import new_folder
from refusal_ray.sweep import launch
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)


def run(overrides: Sequence[str] = ()) -> Run:
    """Run a sweep, with overrides as on the command line, and return it.

    Raises ValueError for bad input or config, and RuntimeError if the run cannot go on.
    """
    if isinstance(overrides, str):
        overrides = shlex.split(overrides)
    path = launch.start(launch.prepare(load_config(overrides)))
    results = Study.of(path).results()
    write_outputs(path, results)
    for note in results.notes:
        log.warning(note)
    return open_run(path)


def run_jobs(jobs: Sequence[launch.Job], multirun: bool, resume: bool) -> Iterator[Study]:
    """One after another. A multirun's jobs get numbered folders inside run_dir."""
    if resume and not jobs[0].config.run_dir:
        raise UsageError("--resume needs run_dir=FOLDER.")
    if multirun:
        parent = jobs[0].config.run_dir or new_folder(None).path
        jobs = [job.into(Path(job.config.run_dir or parent, str(n))) for n, job in enumerate(jobs)]
    for job in jobs:
        yield Study.of(launch.start_or_resume(job) if resume else launch.start(job))


def grade(file: Path, labels: str | None, overrides: Sequence[str]) -> tuple[Study, Grading]:
    config = load_config(overrides).model_copy(update={"responses": str(file)})
    with announced("Reading the responses"):
        responses = load_responses(str(file), labels)
    study = Study.of(launch.start(launch.prepare(config, responses=responses)))
    return study, measure_judge(responses, study.trials)
