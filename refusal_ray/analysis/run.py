"""A run folder, as Python users see it."""

from functools import cached_property
from os import PathLike

import pyarrow as pa

from refusal_ray.analysis.loaded import against
from refusal_ray.paths import user_path
from refusal_ray.schema import TRIAL_KEY, TRIALS
from refusal_ray.stats.columns import COLUMNS, COMPARISONS
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.scores import score
from refusal_ray.store.folder import RunFolder


class Run:
    """A finished or unfinished run. Its tables are computed from its trials when first used."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = user_path(path).absolute()
        self._folder = RunFolder(self.path)
        self._folder.manifest()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def trials(self) -> pa.Table:
        """One row a trial, sorted by model, benchmark, condition, prompt and trial."""
        return self._folder.trials.read(TRIALS.names).sort_by([(k, "ascending") for k in TRIAL_KEY])

    @cached_property
    def scores(self) -> pa.Table:
        return score(self._folder.trials.read(COLUMNS, compact=True))

    @cached_property
    def comparisons(self) -> pa.Table:
        """Each model against the baseline. Empty for a run of one model."""
        trials = self._folder.trials.read([*COLUMNS, "rules"], compact=True)
        return against(compare, COMPARISONS, trials, str(self._folder.config().baseline))


def open_run(path: str | PathLike[str]) -> Run:
    """Open a run folder or an export. Raises ValueError if it is neither, or is damaged."""
    return Run(path)
