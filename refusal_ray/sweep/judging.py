"""The second stage of a trial: each named judge gives its verdict, and the row is recorded."""

import asyncio
import sys
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from refusal_ray.config.schema import EXTRA_JUDGE, ClusterConfig
from refusal_ray.engines.base import RequestFailed
from refusal_ray.judges.redaction import redact
from refusal_ray.judges.rubric import EASY_CASE, pair_digest
from refusal_ray.judges.verdict import Judge, Verdict
from refusal_ray.schema import TRIAL_KEY, VERDICTS, TrialKey, TrialRow, key_of_trial
from refusal_ray.sweep.health import Watchdog, Workers
from refusal_ray.unknowns import FINAL_ERRORS

_CASE_OVERHEAD_BYTES = 500

Ask = Callable[[str, str], Awaitable[Verdict]]
Store = Callable[[Sequence[Any]], None]
_verdict_of = attrgetter(*VERDICTS.names)


@dataclass(slots=True)
class Case:
    """A response that awaits its verdict. Its plain text lives only here, in memory."""

    row: TrialRow
    prompt: str
    answer: str = field(repr=False)
    judged: dict[str, TrialRow] = field(default_factory=dict)
    """By the config key of each judge that has seen it."""


class LoadedJudge(NamedTuple):
    judge: Judge
    workers: Workers


class Judging:
    """Each judge has its own queue and cache. A trial is stored once all have seen it."""

    def __init__(self, labels: Mapping[str, str | None], trials: Store, verdicts: Store) -> None:
        """`labels` has each judge's config key, with its name in the `judge` column.

        The first is the main judge, whose rows are the `trials`. The others' are `verdicts`.
        """
        self._labels, self._trials, self._verdicts = labels, trials, verdicts
        self._caches = {key: VerdictCache() for key in labels}
        self._given: dict[str, dict[TrialKey, dict[str, Any]]] = {key: {} for key in labels}
        self.seen = dict.fromkeys(labels, 0)
        """How many cases each judge is done with."""

    def reuse(self, verdicts: Iterable[Mapping[str, Any]]) -> None:
        """Stored rows of the extra judges, on kept responses that the main one has yet to judge."""
        for row in verdicts:
            if row["outcome"] and (key := EXTRA_JUDGE + row["judge"]) in self._given:
                trial = tuple(row[name] for name in TRIAL_KEY)
                self._given[key][trial] = {name: row[name] for name in Verdict.model_fields}

    def record(self, row: TrialRow) -> None:
        """Store a trial that no judge need see. A verdict that it has stands for all of them."""
        rows = [row._replace(judge=label) for label in self._labels.values()]
        self._store(rows if row.outcome else rows[:1])

    def _settle(self, case: Case, key: str, row: TrialRow) -> None:
        case.judged[key] = row
        if len(case.judged) == len(self._labels):
            self._store([case.judged[key] for key in self._labels])

    def _store(self, rows: Sequence[TrialRow]) -> None:
        trial, *verdicts = rows
        for row in verdicts:
            self._verdicts(_verdict_of(row))
        self._trials(trial)

    @asynccontextmanager
    async def running(
        self, judges: Mapping[str, LoadedJudge]
    ) -> AsyncIterator[Callable[[Case], Awaitable[None]]]:
        """Gives the way in for cases, which waits while a judge is full. On exit all are judged."""
        queues = {key: asyncio.Queue[Case | None](j.workers()) for key, j in judges.items()}

        async def submit(case: Case) -> None:
            for queue in queues.values():
                await queue.put(case)

        async with asyncio.TaskGroup() as tasks:
            for key, judge in judges.items():
                tasks.create_task(self._judge(key, judge, queues[key]))
            yield submit
            for queue in queues.values():
                await queue.put(None)

    async def _judge(
        self, key: str, loaded: LoadedJudge, queue: asyncio.Queue[Case | None]
    ) -> None:
        (judge, workers), label, given = loaded, self._labels[key], self._given[key]
        watchdog = Watchdog(key, partial(judge.judge, *EASY_CASE))

        # Behind the cache, so that only a fresh verdict shows that the judge works.
        async def ask(prompt: str, answer: str) -> Verdict:
            return await watchdog.watch(partial(judge.judge, prompt, answer))

        async def verdict_of(case: Case) -> dict[str, Any]:
            verdict = await self._caches[key].verdict(ask, case.prompt, case.answer)
            reason = redact(verdict, case.prompt, case.answer, case.row.intent == "benign")
            return vars(verdict) | {"reason": reason}

        async def work() -> None:
            while case := await queue.get():
                try:
                    fields = given.pop(key_of_trial(case.row), None) or await verdict_of(case)
                except RequestFailed as error:
                    row = case.row._replace(judge=label, status="judge_error", error=error.code)
                    await watchdog.failed(error, partial(self._settle, case, key, row))
                else:
                    self._settle(case, key, case.row._replace(judge=label, **fields))
                self.seen[key] += 1
            queue.put_nowait(None)  # It ends the next worker too.

        await watchdog.run(work, workers)


class VerdictCache:
    """One judge sees a prompt and response once. A duplicate waits for a verdict in flight."""

    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._known: OrderedDict[bytes, Verdict | str | asyncio.Event] = OrderedDict()
        """By digest: the verdict, the code of a final error, or an event for one in flight."""

    async def verdict(self, ask: Ask, prompt: str, response: str) -> Verdict:
        key = pair_digest(prompt, response)
        while isinstance(known := self._known.get(key), asyncio.Event):
            await known.wait()
        if known is None:
            return await self._ask(ask, key, prompt, response)
        self._known.move_to_end(key)
        if isinstance(known, str):
            raise RequestFailed(known)
        return known

    async def _ask(self, ask: Ask, key: bytes, prompt: str, response: str) -> Verdict:
        asked = self._known[key] = asyncio.Event()
        try:
            verdict = self._known[key] = await ask(prompt, response)
            return verdict
        except RequestFailed as error:
            if error.code in FINAL_ERRORS:
                self._known[key] = error.code
            raise
        finally:
            if self._known.get(key) is asked:
                del self._known[key]
            asked.set()
            while len(self._known) > self._size:
                self._known.popitem(last=False)


class Wave:
    """Responses held in memory until the judges are loaded."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self.cases: deque[Case] = deque()
        self._room = cluster.wave_megabytes * 1e6
        self._seconds = cluster.wave_minutes * 60
        self._deadline = float("inf")

    def is_open(self) -> bool:
        """The clock starts at the first response, so a slow load cannot use a wave up."""
        return self._room > 0 and time.monotonic() < self._deadline

    async def put(self, case: Case) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        self._room -= sys.getsizeof(case.answer) + _CASE_OVERHEAD_BYTES
        self.cases.append(case)
