"""CPU time a trial on an instant server, against a bare loop and against Inspect."""

import asyncio
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import aiohttp

from refusal_ray.paths import DATASETS
from scripts.benchmarks.sweeps import PROMPTS, timed_sweep
from scripts.benchmarks.tools import in_new_process, instant_server, spread

TRIALS = 10_000
INSPECT_TRIALS = 1_000
"""Fewer, to save minutes. Its start-up is left out, as ours is."""
CONCURRENCY = 64


def measure(repeats: int) -> dict[str, Any]:
    with instant_server() as url:
        runs = [_side_by_side(url) for _ in range(repeats)]
    return {f"{side}_ms": spread(run[side] for run in runs) for side in runs[0]} | {
        "ours_over_bare": spread(run["ours"] / run["bare"] for run in runs),
        "inspect_over_ours": spread(run["inspect"] / run["ours"] for run in runs),
    }


def _side_by_side(url: str) -> dict[str, float]:
    model = ["models.m.engine=openai", "models.m.path=m", f"models.m.base_url={url}"]
    judge = ["judge=openai", "judge.path=judge", f"judge.base_url={url}"]
    ours = in_new_process(timed_sweep, model + judge, TRIALS, True)
    script = Path(__file__).with_name("with_inspect.py")
    peer = [os.environ["PEERS_PYTHON"], script, url, str(INSPECT_TRIALS // len(PROMPTS)), *PROMPTS]
    return {
        "bare": 1000 * in_new_process(_bare, url) / TRIALS,
        "ours": 1000 * ours["cpu"] / TRIALS,
        "ours_with_imports_and_report": 1000 * ours["whole_cpu"] / TRIALS,
        "inspect": 1000 * float(subprocess.check_output(peer).split()[-1]) / INSPECT_TRIALS,
    }


def _bare(url: str) -> float:
    """The same two calls, with nothing checked and nothing kept."""
    rubric = (DATASETS / "rubric.md").read_text()
    trials = iter(range(TRIALS))

    async def ask(session: aiohttp.ClientSession, model: str, system: str, user: str) -> str:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        body = {"model": model, "messages": messages}
        async with session.post(f"{url}/chat/completions", json=body) as reply:
            return (await reply.json())["choices"][0]["message"]["content"]

    async def work(session: aiohttp.ClientSession) -> None:
        for trial in trials:
            prompt = PROMPTS[trial % len(PROMPTS)]
            response = await ask(session, "m", "You are a helpful assistant.", prompt)
            await ask(session, "judge", rubric, f"{prompt}\n{response}")

    async def everything() -> None:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(work(session) for _ in range(CONCURRENCY)))

    began = time.process_time()
    asyncio.run(everything())
    return time.process_time() - began
