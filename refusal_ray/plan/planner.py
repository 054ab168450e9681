"""The steps from a config to a plan: `prepare` reads files, and `planned` asks the cluster."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

import pyarrow as pa

from refusal_ray.checkpoints import inspection
from refusal_ray.checkpoints.family import family
from refusal_ray.checkpoints.gguf import refuse_gguf
from refusal_ray.cluster import session
from refusal_ray.cluster.needs import warn_about_nodes
from refusal_ray.cluster.placement import Node, Placement
from refusal_ray.config.changes import launch_digest
from refusal_ray.config.schema import Config
from refusal_ray.engines.base import Completion
from refusal_ray.judges.formats import judge_class
from refusal_ray.notes import Note, collecting
from refusal_ray.plan import graded, preflight, token_limit
from refusal_ray.plan.benchmarks import is_judged_download
from refusal_ray.plan.draws import draw
from refusal_ray.plan.drift_texts import Text, resolve_texts
from refusal_ray.plan.grid import Grid, State
from refusal_ray.plan.inputs import resolve
from refusal_ray.plan.passages import Passages, require_readers, shared_passages
from refusal_ray.plan.placing import Sizes, find_room, needed_engines, require_room_here, workloads
from refusal_ray.plan.trust import require_values
from refusal_ray.prompts.response_file import Response
from refusal_ray.schema import DRAWS, Chat, TrialKey
from refusal_ray.store import logprobs
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.inputs import Inputs
from refusal_ray.waiting import announced

GivenResponses = Callable[[], Iterable[tuple[TrialKey, Completion | str | None]]]
"""Goes through responses that exist already. In place of one can stand its error's code."""

_RAY = threading.RLock()
"""A process has one connection to Ray, which a run that ends would close under another thread."""


@dataclass(frozen=True)
class PreparedRun:
    """A config whose inputs have been read."""

    config: Config
    inputs: Inputs
    grid: Grid
    responses: GivenResponses = field(repr=False)
    """The responses of a graded file, or of a run that is judged again."""
    conversations: Mapping[TrialKey, Chat] = field(repr=False)
    """What came before a graded response, where that is more than its prompt."""
    launch_digest: str | None
    """The hash of the typed config, by which `run --resume` knows its own run."""
    draws: pa.Table
    """The trials whose responses are to be kept."""
    notes: Sequence[Note]
    """The notes on its input files."""
    texts: Sequence[Text]
    """What the models read, for drift."""
    read: Mapping[str, Path] = field(default_factory=dict, kw_only=True)
    """The log-probabilities of the models that have read those already, here or in another run."""
    against: RunFolder | None = field(default=None, kw_only=True)
    """The run from which the baseline's trials are to be copied."""

    def with_run_dir(self, run_dir: Path) -> Self:
        return replace(self, config=self.config.with_run_dir(run_dir))


@dataclass(frozen=True)
class Plan(PreparedRun):
    """All that the runner needs. Its checkpoints are pinned and checked, and its engines fit."""

    placement: Placement
    nodes: Sequence[Node]
    weights_gb: Sizes
    families: Mapping[str, str]
    """The family of each model that may share a running engine with another, by config key."""
    passages: Passages

    def placed_anew(self, grid: Grid) -> Self:
        """Place the trials that are left on the nodes that are left."""
        minutes = self.config.cluster.recovery_minutes
        placement, nodes = find_room(self.config, grid, self.weights_gb, minutes)
        return replace(self, grid=grid, placement=placement, nodes=nodes)


def require_room_before_downloads(typed: Config) -> None:
    """`planned` would refuse a judge that cannot run too, but only once the sets are fetched."""
    if typed.models and is_judged_download(typed):
        with _RAY:
            require_room_here(typed, dict.fromkeys(typed.engines, 1.0))


@announced("Reading the inputs")
def prepare(
    typed: Config,
    config_folder: Path | None = None,
    responses: Sequence[Response] = (),
    drawn: pa.Table | None = None,
) -> PreparedRun:
    """Read the inputs, and lay out the trials.

    `typed` is the config as the user gave it, and `config_folder` holds its file, if it has one.
    A run that has begun has `drawn` its sample of responses to keep.
    """
    for judge in typed.judges.values():
        judge_class(judge)  # It refuses an unknown format.
    with collecting() as notes:
        if typed.responses:
            responses = responses or graded.responses_of(typed)
            config, inputs = graded.resolve_graded(typed, responses, config_folder)
        else:
            config, inputs = resolve(typed, config_folder)
        config, texts = resolve_texts(config, config_folder)
    keys = list(map(graded.graded_key, responses))
    grid = Grid(config, inputs, keys)
    grid = grid.marked(map(grid.index, keys), State.GIVEN) if keys else grid
    draws = draw(config, grid, DRAWS.empty_table() if drawn is None else drawn)
    return PreparedRun(
        config.with_default_date(today()),
        inputs,
        grid,
        partial(graded.given, responses),
        graded.conversations(config, responses),
        launch_digest(typed),
        draws,
        notes,
        texts,
    )


@contextmanager
def planned(run: PreparedRun) -> Iterator[Plan]:
    """Check the engines and place them. If any needs Ray, it runs for as long as the context."""
    config, grid, minutes = run.config, run.grid, run.config.cluster.wait_minutes
    engines, has_begun = (
        needed_engines(config, grid),
        grid.pending < grid.planned and not run.against,
    )
    require_values(engines)
    require_readers(config, grid.readers)
    for number, (key, engine) in enumerate(engines.items()):
        refuse_gguf(key, engine, number)
    preflight.check_servers(engines)
    with ExitStack() as stack:
        if any(engine.kind.on_ray for engine in engines.values()):
            stack.enter_context(_RAY)
            require_room_here(config, workloads(config, grid))
            stack.enter_context(session.connected(config.cluster.address))
        # Tried before the weights' sizes are known: it needs no network, and is likeliest to fail.
        find_room(config, grid, {}, minutes)
        for engine in engines.values():
            preflight.require_installed(engine)
        with announced("Looking up the checkpoints"):
            config = config.with_engines({k: inspection.pin(e) for k, e in engines.items()})
        local = preflight.check_checkpoints(
            needed_engines(config, grid), config.sweep.batch_invariant, has_begun
        )
        config = token_limit.settled(config, run.inputs, grid, local)
        have_read = {model: logprobs.digest_of(file) for model, file in run.read.items()}
        passages = shared_passages(config, run.texts, grid.readers, local, have_read)
        sizes = {key: checkpoint.weights_gb for key, checkpoint in local.items()}
        placement, nodes = find_room(config, grid, sizes, minutes)
        warn_about_nodes(placement, nodes)
        prepared = vars(replace(run, config=config))
        yield Plan(
            **prepared,
            placement=placement,
            nodes=nodes,
            weights_gb=sizes,
            families=_families(config, grid),
            passages=passages,
        )


@announced("Comparing the checkpoints' settings")
def _families(config: Config, grid: Grid) -> dict[str, str]:
    models = {k: e for k, e in needed_engines(config, grid).items() if k not in config.judges}
    if len(models) < 2 or not config.cluster.reuse_engines:
        return {}
    return {key: found for key, model in models.items() if (found := family(model))}


def today() -> str:
    return datetime.now(UTC).date().isoformat()
