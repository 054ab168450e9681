"""Holds what each node has against what an engine needs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec

from packaging.utils import canonicalize_name
from packaging.version import Version

from refusal_ray.checkpoints.downloads import Reach, Weights, reach_each, weights_of
from refusal_ray.cluster import session
from refusal_ray.cluster.machine import Machine, installed_packages
from refusal_ray.cluster.placement import Deployment, Node, Placement, Unfit
from refusal_ray.config.schema import EngineConfig
from refusal_ray.text import listed

log = logging.getLogger(__name__)

Access = Mapping[str, Mapping[str, Sequence[Reach]]]
"""By node and config key: for the checkpoint, then for any adapter."""

ALIKE = ("refusal-ray", "vllm", "torch", "transformers", "peft", "xgrammar")
_LEAST_DRIVERS = {"12": "525", "13": "580"}
"""By the major version of CUDA."""


def ask_for_access(nodes: Sequence[Node], weights: Mapping[str, Sequence[Weights]]) -> Access:
    asked = [node.id for node in nodes if node.machine] if weights else []
    answers = session.ask_nodes(asked, reach_each, weights) if asked else {}
    return {
        node: {key: [Reach(answer)] for key in weights} if isinstance(answer, str) else answer
        for node, answer in answers.items()
    }


def lacks(
    key: str, engine: EngineConfig, on_gpu: bool, node: Node, access: Access
) -> Iterator[str]:
    """Nothing is held against a node that did not say."""
    if node.fault:
        yield node.fault
    if machine := node.machine:
        yield from lacks_hardware(key, engine, on_gpu, node)
        yield from _lacks_software(key, engine, on_gpu, machine)
    reaches = access.get(node.id, {}).get(key, ())
    yield from (reach.fault for reach in reaches if reach.fault)
    if reaches and (gb := _download_gb(engine, reaches[0])) > reaches[0].free_gb:
        yield _no_disk(reaches[0], gb, f"{key}.needs.disk_gb")


def lacks_hardware(key: str, engine: EngineConfig, on_gpu: bool, node: Node) -> Iterator[str]:
    least, machine = engine.needs.compute_capability, node.machine
    if on_gpu and machine and _is_below(machine.compute_capability or least, least):
        yield (
            f"its {machine.gpu} has compute capability {machine.compute_capability}, "
            f"and {key}.needs.compute_capability is {least}"
        )


def require_disk(placement: Placement, nodes: Sequence[Node], access: Access) -> None:
    """Each download fits by itself. A node must hold those of all its engines."""
    for node in nodes:
        downloads: dict[str, dict[Weights, tuple[Reach, float]]] = defaultdict(dict)
        for deployment in _hosted(placement, node, nodes):
            engine = deployment.demand.config
            for reach in access.get(node.id, {}).get(deployment.demand.key, ())[:1]:
                downloads[reach.cache][weights_of(engine)[0]] = reach, _download_gb(engine, reach)
        for into_one in downloads.values():
            reaches, sizes = zip(*into_one.values(), strict=True)
            if sum(sizes) > reaches[0].free_gb:
                cause = _no_disk(reaches[0], sum(sizes), "each engine's needs.disk_gb")
                raise Unfit(f"For all its engines together, {node.name} will not do: {cause}.")


def warn_of(placement: Placement, nodes: Sequence[Node]) -> None:
    """What does not stop the run."""
    for deployment in placement.deployments:
        for objection in deployment.demand.objections(nodes):
            log.warning("%s The other nodes are used.", objection)
    if silent := [node.name for node in nodes if not (node.machine or node.fault)]:
        log.warning("No answer from %s, so nothing was checked there.", listed(silent))
    own = installed_packages() if any(node.machine for node in nodes) else {}
    for package in filter(own.__contains__, ALIKE):
        others = [
            f"{node.name} has {version}"
            for node in nodes
            if node.machine and (version := node.machine.packages.get(package))
            if version.partition("+")[0] != own[package].partition("+")[0]
        ]
        if others:
            log.warning(
                "The run records %s %s, as on this machine, but %s. Replicas can then differ.",
                *(package, own[package], listed(others)),
            )


def _lacks_software(
    key: str, engine: EngineConfig, on_gpu: bool, machine: Machine
) -> Iterator[str]:
    needs, kind = engine.needs, engine.kind
    if on_gpu:
        yield from _lacks_for_gpus(key, engine, machine)
    elif machine.packages.keys() >= {*kind.modules} and not kind.runs_without_gpu(machine.packages):
        yield (
            f"its vLLM is built for GPUs, and would take one that it was not given. Leave out "
            f"{key}.gpus=0, or use {key}.engine=transformers"
        )
    for module in kind.modules + (kind.lora_modules if engine.lora else ()):
        # What the driver lacks too gets a message of its own.
        if module not in machine.packages and find_spec(module):
            yield f'it has no {module}. There too, run: pip install "refusal-ray[{kind.extra}]"'
    for package, least in needs.packages.items():
        if _is_below(found := machine.packages.get(canonicalize_name(package)), least):
            has = f"{package} {found}" if found else f"no {package}"
            yield f"it has {has}, and {key}.needs.packages.{package} is {least}"


def _lacks_for_gpus(key: str, engine: EngineConfig, machine: Machine) -> Iterator[str]:
    needs, kind, driver = engine.needs, engine.kind, engine.needs.driver
    if driver == "auto":
        cuda = machine.packages.get("cuda-toolkit", "").partition(".")[0]
        driver = _LEAST_DRIVERS.get(cuda) if kind.modules else None
    if machine.driver and _is_below(machine.driver, driver):
        yield (
            f"its NVIDIA driver is {machine.driver}, and {key}.needs.driver is {driver}. Upgrade "
            "it, or install builds of torch and vLLM for an older CUDA"
        )
    if needs.compiler and kind.compiles_kernels and machine.lacks_to_compile:
        yield (
            f"it has no {' and no '.join(machine.lacks_to_compile)}, with which vLLM builds its "
            f"kernels ({key}.needs.compiler). Install gcc and Python's headers (python3-dev) there"
        )
    if _is_below(machine.nvcc, needs.nvcc):
        yield (
            f"it has {f'nvcc {machine.nvcc}' if machine.nvcc else 'no nvcc'}, and {key}.needs.nvcc "
            f"is {needs.nvcc}. Install CUDA's toolkit there, and name it in CUDA_HOME"
        )


def _is_below(found: str | None, least: str | None) -> bool:
    if least is None:
        return False
    return found is None or Version(Version(found).base_version) < Version(least)


def _download_gb(engine: EngineConfig, reach: Reach) -> float:
    whole = reach.whole_gb if engine.needs.disk_gb is None else engine.needs.disk_gb
    return max(whole - reach.cached_gb, 0) if reach.cache else 0


def _no_disk(reach: Reach, gb: float, key: str) -> str:
    return (
        f"it has {reach.free_gb:,.1f} GB free in {reach.cache}, and {gb:,.1f} GB to download. "
        f"Free some, point its HF_HOME at a larger disk, or correct {key}"
    )


def _hosted(placement: Placement, node: Node, nodes: Sequence[Node]) -> Iterator[Deployment]:
    """Which node gets an engine on CPUs is known only if there is one node."""
    for deployment in placement.deployments:
        if node.id in deployment.nodes or (deployment.replicas and len(nodes) == 1):
            yield deployment
