"""Running a sweep from Python."""

import logging
import shlex
from collections.abc import Sequence

from refusal_ray.analysis.outputs import write_outputs
from refusal_ray.analysis.run import Run, open_run
from refusal_ray.analysis.study import Study
from refusal_ray.config.compose import load_config
from refusal_ray.sweep import launch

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
