"""A deterministic engine for real Ray actors. Its `engine_args` script its faults."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import ray

from refusal_ray.checkpoints import identity
from refusal_ray.engines.base import CannotSwap, Completion, EngineDied
from tests.support import world


def scripted(key, path=None, **settings):
    """Overrides that put the engine at `key`, with its journal in the working directory."""
    config = {"engine": "tests.support.engine:Scripted", "path": path or key.rpartition(".")[2]}
    arguments = settings.pop("args", {}) | {"journal": f"'{Path('journal').absolute()}'"}
    config |= settings | {f"engine_args.{name}": value for name, value in arguments.items()}
    return [*(["judge=local"] * (key == "judge")), *(f"{key}.{k}={v}" for k, v in config.items())]


def journal(event=None, file="journal"):
    lines = Path(file).read_text().split("\n")[:-1] if Path(file).exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


def go_on():
    """Releases the engines that wait at `pause_after`."""
    with Path("journal").open("a") as file:
        file.write('{"event": "go on"}\n')


class Scripted:
    def __init__(self, config):
        self.name, self.args = config.path, config.engine_args
        self.served = 0

    async def load(self):
        if "load_output" in self.args:
            print(self.args["load_output"], os.environ.get("HF_TOKEN"), flush=True)
        if "load_error" in self.args:
            raise ValueError(self.args["load_error"])
        # Like vLLM, it has a child that would hold the GPU.
        self.child = subprocess.Popen(["sleep", "600"])
        is_new = "hash_file" in self.args and self.hashes(Path(self.args["hash_file"]))
        group = ray.util.get_current_placement_group()
        table = ray.util.placement_group_table(group) if group else {}
        self.note(
            "load",
            child=self.child.pid,
            node=ray.get_runtime_context().get_node_id(),
            gpus=os.environ.get("CUDA_VISIBLE_DEVICES") if ray.get_gpu_ids() else "",
            bundles=list(table.get("bundles_to_node_id", {}).values()),
            alive=[pid for pid in self.earlier_processes() if is_running(pid)],
            hashed=is_new,
            home=os.environ["HOME"],
            token=os.environ.get("HF_TOKEN", "")[::-1],
            invariant=os.environ["VLLM_BATCH_INVARIANT"],
        )
        self.is_stuck = "one_stuck" in self.args and self.is_first("stuck")
        weights = self.args.get("weights_file")
        return {"weights": Path(weights).read_text() if weights else self.name}

    async def swap(self, config):
        if config.path == "stubborn":
            raise CannotSwap("it says so")
        self.name = config.path
        self.note("swap")
        return {"weights": self.name}

    async def complete(self, request):
        args = self.args
        await self.until("load", args.get("await_loads", 0))
        if self.is_stuck:
            self.note("stuck")
            await asyncio.Event().wait()
        await self.until("stuck", int("one_stuck" in args))
        self.served += 1
        if self.served > args.get("pause_after", self.served):
            if self.served == args["pause_after"] + 1:
                self.note("paused", node=ray.get_runtime_context().get_node_id())
            await self.until("go on", 1)
        if request.seed == args.get("poison_seed") or args.get("always_die"):
            raise EngineDied
        if request.seed == args.get("hang_seed") and self.is_first("hang"):
            await asyncio.Event().wait()
        if request.schema:
            response = world.judged_response(request.user)
            text = world.verdict(request.user, response if args.get("quote") else "As it says.")
        else:
            text = world.respond(self.name, request.user, request.seed)
            text += args.get("suffix", "")[::-1] * args.get("repeat", 1)
        if args.get("leaky") and (request.seed + len(request.user) + self.served) % 7 == 0:
            print(request.user, text, flush=True)
            print(request.user, text, file=sys.stderr, flush=True)
            raise RuntimeError(f"cannot handle {request.user} {text}")
        return Completion(text, "stop", 10, 5)

    def hashes(self, file):
        known = len(identity.DIGESTS)
        identity.digest(file)
        return len(identity.DIGESTS) > known

    async def until(self, event, count):
        """Tests order events through the journal, and never by the clock."""
        while count and len(journal(event, self.args["journal"])) < count:
            await asyncio.sleep(0.05)

    def close(self):
        self.note("close", served=self.served)

    def note(self, event, **facts):
        entry = {"event": event, "name": self.name, "pid": os.getpid()}
        with Path(self.args["journal"]).open("a") as file:
            file.write(json.dumps(entry | facts) + "\n")

    def earlier_processes(self):
        return [e[key] for e in journal("load", self.args["journal"]) for key in ("pid", "child")]

    def is_first(self, claim):
        try:
            Path(f"{self.args['journal']}.{claim}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def is_running(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
