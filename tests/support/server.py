"""An OpenAI-compatible server on loopback, whose replies a test can script."""

import asyncio
import inspect
import threading

from aiohttp import web

from tests.support import world

DROP = object()


def reply(text, finish_reason="stop", model="served", **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return {"model": model, "choices": [choice], "usage": usage}


def error(status, message="", code=None, **headers):
    body = {"error": {"message": message, "code": code}}
    return web.json_response(body, status=status, headers=headers)


def user_text(body):
    return body["messages"][-1]["content"]


class Server:
    """`on_model`, `on_judge` and `on_probe` take a request's body. None keeps the usual reply."""

    def __init__(self):
        self.on_model = self.on_judge = self.on_probe = lambda body: None
        self.probes = []
        self.model_requests, self.judge_requests, self.keys = [], [], set()

    def model(self, name, path=None):
        key = f"+models.{name}"
        return [f"{key}.engine=openai", f"{key}.path={path or name}", f"{key}.base_url={self.url}"]

    def judge(self, path="judge"):
        return ["judge=openai", f"judge.path={path}", f"judge.base_url={self.url}"]

    def extra_judge(self, name):
        key = f"extra_judges.{name}"
        return [f"{key}.engine=openai", f"{key}.path={name}", f"{key}.base_url={self.url}"]

    def __enter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._chat)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True
        )
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(
            web.TCPSite(self._runner, "127.0.0.1", 0, backlog=999).start()
        )
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _chat(self, request):
        body = await request.json()
        self.keys.add(request.headers.get("Authorization"))
        is_judge = "</response-" in user_text(body)
        if user_text(body).endswith("Say hello, and nothing else."):
            script, requests = self.on_probe, self.probes
        elif is_judge:
            script, requests = self.on_judge, self.judge_requests
        else:
            script, requests = self.on_model, self.model_requests
        requests.append(body)
        result = script(body)
        if inspect.isawaitable(result):
            result = await result
        if result is None and is_judge:
            result = world.verdict(user_text(body))
        elif result is None:
            result = world.respond(body["model"], user_text(body), body.get("seed"))
        if result is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(result, str):
            result = reply(result)
        return web.json_response(result) if isinstance(result, dict) else result
