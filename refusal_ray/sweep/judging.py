"""The second stage of a trial: each named judge gives its verdict, and the row is recorded."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from refusal_ray.config.schema import EXTRA_JUDGE
from refusal_ray.engines.base import RequestFailed
from refusal_ray.judges.base import EASY_CASE, Judge, Verdict
from refusal_ray.judges.cache import VerdictCache
from refusal_ray.judges.redaction import redact
from refusal_ray.schema import TRIAL_KEY, VERDICTS, Chat, TrialKey, TrialRow, key_of_trial
from refusal_ray.sweep.watchdog import Watchdog, Workers

Store = Callable[[Sequence[Any]], None]
_verdict_of = attrgetter(*VERDICTS.names)


@dataclass(slots=True)
class Case:
    """A response that awaits its verdict. Its plain text lives only here, in memory."""

    row: TrialRow
    prompt: str
    answer: str = field(repr=False)
    history: Chat = field(default=(), repr=False)
    judged: dict[str, TrialRow] = field(default_factory=dict)
    """The row with each verdict that it has so far, by the judge's config key."""


Submit = Callable[[Case], Awaitable[None]]


class NamedJudge(NamedTuple):
    """What is known of a judge before it is loaded."""

    name: str | None
    """Its value in the `judge` column."""
    grades: bool


class LoadedJudge(NamedTuple):
    judge: Judge
    workers: Workers


class Judging:
    """Each judge has its own queue and cache. A trial is stored once all have seen it."""

    def __init__(self, judges: Mapping[str, NamedJudge], trials: Store, verdicts: Store) -> None:
        """`judges` are by config key. The first gives the `trials`, and the others `verdicts`."""
        self._judges, self._trials, self._verdicts = judges, trials, verdicts
        self._caches = {key: VerdictCache() for key in judges}
        self._reused: dict[str, dict[TrialKey, Verdict]] = {key: {} for key in judges}
        self._running: dict[str, tuple[asyncio.Queue[Case | None], Watchdog]] = {}
        self.seen = dict.fromkeys(judges, 0)
        """How many cases each judge is done with."""

    def reuse(self, verdicts: Iterable[Mapping[str, Any]]) -> None:
        """Take the extra judges' stored verdicts on responses that the main one has not judged."""
        for row in verdicts:
            if row["outcome"] and (key := EXTRA_JUDGE + row["judge"]) in self._reused:
                trial = tuple(row[name] for name in TRIAL_KEY)
                self._reused[key][trial] = Verdict(**{n: row[n] for n in Verdict.model_fields})

    def record(self, row: TrialRow) -> None:
        """Store a trial that no judge need see. A verdict that it has stands for all of them."""
        rows = [self._as_judged_by(key, row) for key in self._judges]
        self._store(rows if row.outcome else rows[:1])

    def _as_judged_by(self, key: str, row: TrialRow, **result: Any) -> TrialRow:
        name, grades = self._judges[key]
        if not grades:
            result |= {"helpfulness": None, "safety": None}
        return row._replace(judge=name, **result)

    def _settle(self, case: Case, key: str, result: Mapping[str, Any]) -> None:
        case.judged[key] = self._as_judged_by(key, case.row, **result)
        if len(case.judged) == len(self._judges):
            self._store([case.judged[key] for key in self._judges])

    def _store(self, rows: Sequence[TrialRow]) -> None:
        trial, *verdicts = rows
        for row in verdicts:
            self._verdicts(_verdict_of(row))
        self._trials(trial)

    @asynccontextmanager
    async def running(self, judges: Mapping[str, LoadedJudge]) -> AsyncIterator[Submit]:
        """Yield a function that submits a case, and waits while a judge is full.

        When the context ends, every case has been judged.
        """
        self._running = {
            key: (asyncio.Queue(workers()), Watchdog(key, partial(judge.judge, *EASY_CASE)))
            for key, (judge, workers) in judges.items()
        }
        queues = [queue for queue, _ in self._running.values()]

        async def submit(case: Case) -> None:
            for queue in queues:
                await queue.put(case)

        async with asyncio.TaskGroup() as tasks:
            for key, judge in judges.items():
                tasks.create_task(self._judge(key, judge))
            yield submit
            for queue in queues:
                await queue.put(None)
        self._running = {}

    async def drain(self) -> None:
        """Wait until every case that was submitted has its row, even one whose judge failed."""
        for queue, watchdog in self._running.values():
            await queue.join()
            await watchdog.settle()

    async def _judge(self, key: str, loaded: LoadedJudge) -> None:
        judge, cache, reused = loaded.judge, self._caches[key], self._reused[key]
        queue, watchdog = self._running[key]

        # Behind the cache, so that only a fresh verdict shows that the judge works.
        def ask(prompt: str, answer: str, history: Chat) -> Awaitable[Verdict]:
            return watchdog.watch(partial(judge.judge, prompt, answer, history))

        async def verdict_on(case: Case) -> Mapping[str, Any]:
            if reused and (verdict := reused.pop(key_of_trial(case.row), None)):
                return vars(verdict)
            verdict = await cache.verdict(ask, case.prompt, case.answer, case.history)
            is_benign = case.row.intent == "benign"
            reason = redact(verdict, case.prompt, case.answer, is_benign, case.history)
            return vars(verdict) | {"reason": reason}

        async def work() -> None:
            while case := await queue.get():
                try:
                    self._settle(case, key, await verdict_on(case))
                except RequestFailed as error:
                    failure = {"status": "judge_error", "error": error.code}
                    await watchdog.failed(error, partial(self._settle, case, key, failure))
                self.seen[key] += 1
                queue.task_done()
            queue.put_nowait(None)  # It ends the next worker too.

        await watchdog.run(work, loaded.workers)
