"""The connection to Ray, and tasks that run on its nodes."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from huggingface_hub import get_token

from refusal_ray.cluster.isolation import QUIET, as_user, environment, private_head
from refusal_ray.cluster.machine import Machine, describe_machine
from refusal_ray.cluster.placement import Node, node_name
from refusal_ray.errors import RunError, UsageError

T = TypeVar("T")

_ANSWER_SECONDS = 60
_OPTIONS = {"log_to_driver": False, "logging_level": logging.ERROR}
# Only sealed batches pass through the store. Ray's default would reserve 30% of the memory.
_OBJECT_STORE_BYTES = 200 * 2**20


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address` or start a private one. A caller's own Ray is left alone."""
    address = _chosen(address)
    with ExitStack() as stack:
        variables = stack.enter_context(private_head()) if address == "local" else QUIET
        with environment(variables), _keeping_sigterm():
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                # Ray would go on using the token of the cluster that it last joined.
                ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
                if address == "local":
                    _start_private(ray)
                else:
                    _join(ray, address)
        yield


def private_node(address: str | None) -> Node | None:
    """The one node that a private Ray would have, without starting it. None for any other Ray."""
    if _chosen(address) != "local" or "RAY_OVERRIDE_RESOURCES" in os.environ:
        return None
    with private_head() as variables, environment(variables):
        import ray
        from ray._private.accelerators import get_accelerator_manager_for_resource

        if ray.is_initialized():
            return None
        manager = get_accelerator_manager_for_resource("GPU")
        gpus = manager.get_current_node_num_accelerators()
        visible = manager.get_current_process_visible_accelerator_ids()
    machine = describe_machine()
    gpus = gpus if visible is None else min(gpus, len(visible))
    return Node("local", gpus, machine.gpu_gb, name="this machine", machine=machine)


def survey() -> list[Node]:
    """Ask each living node what it has, and Ray how many of its GPUs are free."""
    import ray
    from ray._private.state import available_resources_per_node

    alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    answers = ask_nodes(alive, describe_machine)
    available = available_resources_per_node()
    nodes = []
    for node, about in sorted(alive.items()):
        free = int(available.get(node, {}).get("GPU", 0))
        busy = int(about["Resources"].get("GPU", 0)) - free
        answer = answers.get(node)
        machine, fault = (answer, "") if isinstance(answer, Machine) else (None, answer or "")
        name = node_name(about["NodeManagerHostname"], node)
        memory = machine.gpu_gb if machine else None
        nodes.append(Node(node, free, memory, busy, name, machine, fault))
    return nodes


def ask_nodes(
    nodes: Iterable[str], function: Callable[..., T], *arguments: Any
) -> dict[str, T | str]:
    """Each node's answer, or the error that it raised. One that is lost or slow is left out."""
    import ray

    calls = {node: on_node(node, function, *arguments) for node in nodes}
    ray.wait(list(calls.values()), num_returns=len(calls) or 1, timeout=_ANSWER_SECONDS)
    answers: dict[str, T | str] = {}
    for node, call in calls.items():
        try:
            answers[node] = ray.get(call, timeout=0)
        except ray.exceptions.RayTaskError as error:
            answers[node] = f"it cannot run this refusal-ray ({last_line(error)}). Install it there"
        except ray.exceptions.RayError:
            ray.cancel(call, force=True)
    return answers


async def on_each(nodes: Collection[str], function: Callable[..., Any], *arguments: Any) -> None:
    """Do long work on each node, in a process that then ends. RunError names any error's type."""
    import ray

    calls = [on_node(node, function, *arguments, max_calls=1) for node in nodes]
    try:
        for call in calls:
            await call
    except ray.exceptions.RayError as error:
        raise RunError(type(getattr(error, "cause", error)).__name__) from None
    finally:
        for call in calls:
            ray.cancel(call, force=True)


def on_node(node: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Start a task on one node, and return Ray's reference to its result."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    place = NodeAffinitySchedulingStrategy(node, soft=False)
    task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place, **options)(as_user)
    # The token goes as an argument, since Ray would store one that is in a runtime_env.
    return task.remote(hub_token(), function, *arguments)


def hub_token() -> dict[str, str]:
    return {"HF_TOKEN": token} if (token := get_token()) else {}


def last_line(error: Exception) -> str:
    """The text of a Ray error opens with ids or a traceback, and ends with the reason."""
    return str(error).strip().rpartition("\n")[2]


def ask_autoscaler(gpus: int) -> None:
    from ray.autoscaler.sdk import request_resources

    request_resources(bundles=[{"GPU": 1}] * gpus)


def _chosen(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or "local"


def _start_private(ray: Any) -> None:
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
    """Undo Ray's handler of SIGTERM, which exits at once, before finished trials are saved."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
