"""The connection to Ray, and a survey of its nodes."""

import logging
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from refusal_ray.cluster.placement import Node
from refusal_ray.cluster.privacy import QUIET, environment, private_head
from refusal_ray.errors import RunError, UsageError

_OPTIONS = {"log_to_driver": False, "logging_level": logging.ERROR}
# Only sealed batches pass through the store. Ray's default would reserve 30% of the memory.
_OBJECT_STORE_BYTES = 200 * 2**20


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address` or start a private one. A caller's own Ray is left alone."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        variables = stack.enter_context(private_head()) if address == "local" else QUIET
        with environment(variables), _keeping_sigterm():
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                # Ray would go on using the token of the cluster that it last joined.
                ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
                if address == "local":
                    _start(ray)
                else:
                    _join(ray, address)
        yield


def survey() -> list[Node]:
    import ray
    from ray._private.state import available_resources_per_node
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    total = {n["NodeID"]: int(n["Resources"].get("GPU", 0)) for n in ray.nodes() if n["Alive"]}
    available = available_resources_per_node()
    probes = {
        node: ray.remote(_gpu_gb)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True))
        .remote()
        for node, gpus in total.items()
        if gpus
    }
    ready, _ = ray.wait(list(probes.values()), num_returns=len(probes) or 1, timeout=10)
    nodes = []
    for node, gpus in sorted(total.items()):
        free = int(available.get(node, {}).get("GPU", 0))
        try:
            memory = ray.get(probes[node]) if probes.get(node) in ready else None
        except ray.exceptions.RayError:
            memory = None
        nodes.append(Node(node, free, memory, gpus - free))
    return nodes


def ask_autoscaler(gpus: int) -> None:
    from ray.autoscaler.sdk import request_resources

    request_resources(bundles=[{"GPU": 1}] * gpus)


def _start(ray: Any) -> None:
    constants = ray._private.ray_constants
    # Read at import, so the variable comes too late if the caller had imported Ray.
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        ray.init(
            "local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **_OPTIONS
        )
    except Exception as error:  # Ray raises the bare class.
        raise RunError(f"Ray did not start on this machine: {error}") from None
    finally:
        constants.ENABLE_RAY_CLUSTER = before


def _join(ray: Any, address: str) -> None:
    remedy = "Check cluster.address and RAY_ADDRESS, or unset both for a private Ray"
    if "://" in address:
        raise UsageError(
            f"{address} is not a head's HOST:PORT. Run on a node of the cluster, "
            "with cluster.address=auto, or use `ray job submit`."
        )
    try:
        if address != "auto":
            # Ray would go on trying for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **_OPTIONS)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"Cannot join Ray at {address}: {cause}\n{remedy}.") from None


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray installs a handler that exits at once, before finished trials are saved."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _gpu_gb() -> float | None:
    """The memory of this node's smallest GPU, if NVIDIA's tool can say."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        mebibytes = subprocess.run(query, capture_output=True, check=True).stdout.split()
        return min(map(float, mebibytes)) * 2**20 / 1e9
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
