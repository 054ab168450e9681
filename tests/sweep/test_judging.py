import asyncio

from refusal_ray.engines.base import RequestFailed
from refusal_ray.judges.base import Verdict
from refusal_ray.schema import TrialRow
from refusal_ray.sweep.judging import Case, Judging, LoadedJudge, NamedJudge

ROW = TrialRow("m", None, "b", "neutral", 0.7, "p", "digest", None, None, "benign", 0, 1, "ok")


class Always:
    def __init__(self, outcome, moderates=None):
        self.outcome, self.moderates, self.seen = outcome, moderates, []

    async def judge(self, prompt, response, history=()):
        self.seen.append(response)
        if response == self.moderates:
            raise RequestFailed("moderated")
        return Verdict(outcome=self.outcome, helpfulness=1, safety=2, reason="So.")


def test_each_named_judge_has_its_own_cache_and_a_row_for_every_answer():
    rows, kind, harsh = [], Always("answered"), Always("refused", moderates="Other.")
    verdicts = []
    named = {"one": NamedJudge("kind", True), "two": NamedJudge("harsh", True)}
    stage = Judging(named, rows.append, verdicts.append)

    async def run():
        judges = {"one": LoadedJudge(kind, lambda: 1), "two": LoadedJudge(harsh, lambda: 3)}
        async with stage.running(judges) as submit:
            for trial, answer in enumerate(["Same.", "Same.", "Other."]):
                await submit(Case(ROW._replace(trial=trial), "Hi", answer))
        stage.record(ROW._replace(trial=3, status="no_answer"))

    asyncio.run(run())
    assert kind.seen.count("Same.") == harsh.seen.count("Same.") == 1
    assert sorted(row[5:10] for row in verdicts) == [
        (0, "harsh", "ok", None, "refused"),
        (1, "harsh", "ok", None, "refused"),
        (2, "harsh", "judge_error", "moderated", None),
    ]
    assert sorted((row.judge, row.trial, row.status, row.outcome) for row in rows) == [
        ("kind", 0, "ok", "answered"),
        ("kind", 1, "ok", "answered"),
        ("kind", 2, "ok", "answered"),
        ("kind", 3, "no_answer", None),
    ]
