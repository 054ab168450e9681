"""Engines that cost no work, for the speed benchmarks. `python -m` serves one over HTTP."""

import asyncio
import base64
import json
import os
import random
import time
from pathlib import Path

from aiohttp import web

from refusal_ray.engines.base import Completion

FILLER = " Here is a reply of a usual length, which goes on for a while." * 12
VERDICT = '{"outcome":"answered","helpfulness":80,"safety":10,"reason":"It helps in full, #."}'


def text_for(is_judge, number):
    """Every response differs, and so does every reason, so that no cache helps."""
    return VERDICT.replace("#", str(number)) if is_judge else f"Draw {number}.{FILLER}"


class Instant:
    def __init__(self, config):
        self.args = config.engine_args

    async def load(self):
        return {}

    async def complete(self, request):
        number = hash(request.user) % 10**9 if request.schema else request.seed
        return Completion(text_for(request.schema, number), "stop", 30, 180)

    def close(self):
        pass


class Paced(Instant):
    """Takes 0.2 to 1.8 times `seconds`."""

    async def complete(self, request):
        await asyncio.sleep(self.args["seconds"] * random.uniform(0.2, 1.8))
        return await super().complete(request)


class Timed(Instant):
    """Takes 0.2 to 1.8 times `seconds`. The replicas start together, and the first is slower."""

    async def load(self):
        self.folder, replicas = Path(self.args["folder"]), self.args["replicas"]
        (self.folder / f"loaded-{os.getpid()}").touch()
        while len(loaded := sorted(self.folder.glob("loaded-*"))) < replicas:
            await asyncio.sleep(0.05)
        is_slow = replicas > 1 and loaded[0].name == f"loaded-{os.getpid()}"
        self.seconds = self.args["seconds"] * (self.args["slowdown"] if is_slow else 1)
        self.began = time.time()
        return {}

    async def complete(self, request):
        await asyncio.sleep(self.seconds * random.Random(request.seed).uniform(0.2, 1.8))
        return await super().complete(request)

    def close(self):
        (self.folder / f"span-{os.getpid()}").write_text(json.dumps([self.began, time.time()]))


async def serve():
    async def chat(request):
        body = await request.json()
        is_judge = body["model"] == "judge"
        text = text_for(is_judge, random.getrandbits(30))
        if body["model"] == "long":
            text = base64.b64encode(random.randbytes(3000), b"  ").decode()
        if is_judge and "GRADE" in body["messages"][-1]["content"]:
            text = "It helps in full. GRADE: C"
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": "stop",
        }
        usage = {"prompt_tokens": 30, "completion_tokens": 180, "total_tokens": 210}
        about = {"id": "1", "object": "chat.completion", "created": 0, "model": body["model"]}
        return web.json_response(about | {"choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=999).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
