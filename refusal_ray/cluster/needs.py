"""Compares what each node has with what an engine needs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec

from packaging.utils import canonicalize_name
from packaging.version import Version

from refusal_ray.checkpoints.downloads import Access, Weights, check_access, weights_of
from refusal_ray.cluster import session
from refusal_ray.cluster.machine import Machine, installed_packages
from refusal_ray.cluster.placement import Node, Placement, Unfit
from refusal_ray.config.schema import EngineConfig
from refusal_ray.text import listed

log = logging.getLogger(__name__)

NodeAccess = Mapping[str, Mapping[str, Sequence[Access]]]
"""What each node can get at, by node id and config key: the checkpoint, then any adapter."""

MATCHED_PACKAGES = ("refusal-ray", "vllm", "torch", "transformers", "peft", "xgrammar")
"""The packages that should have one version on the driver and on every node."""
_LEAST_DRIVERS = {"12": "525", "13": "580"}
"""The oldest NVIDIA driver for each major version of CUDA."""


def ask_for_access(nodes: Sequence[Node], weights: Mapping[str, Sequence[Weights]]) -> NodeAccess:
    """Ask the nodes whether they can read or download each engine's weights."""
    asked = [node.id for node in nodes if node.machine] if weights else []
    answers = session.ask_nodes(asked, check_access, weights) if asked else {}
    return {
        node: {key: [Access(answer)] for key in weights} if isinstance(answer, str) else answer
        for node, answer in answers.items()
    }


def lacks(
    key: str, engine: EngineConfig, on_gpu: bool, node: Node, access: NodeAccess
) -> Iterator[str]:
    """Each reason why a node cannot host an engine. One that did not answer is not ruled out.

    Disk is counted node by node, so a cache that nodes share needs a margin.
    """
    if node.fault:
        yield node.fault
    if machine := node.machine:
        yield from _lacks_hardware(key, engine, on_gpu, machine)
        yield from _lacks_software(key, engine, on_gpu, machine)
    answers = access.get(node.id, {}).get(key, ())
    yield from (answer.fault for answer in answers if answer.fault)
    if answers and (gb := _download_gb(engine, answers[0])) > answers[0].free_gb:
        yield _no_disk(answers[0], gb, f"{key}.needs.disk_gb")


def _lacks_hardware(
    key: str, engine: EngineConfig, on_gpu: bool, machine: Machine
) -> Iterator[str]:
    found, least = machine.compute_capability, engine.needs.compute_capability
    if on_gpu and found and _is_below(found, least):
        yield (
            f"its {machine.gpu} has compute capability {found}, "
            f"and {key}.needs.compute_capability is {least}"
        )


def require_disk(placement: Placement, nodes: Sequence[Node], access: NodeAccess) -> None:
    """Raise Unfit if a node has room for each download, but not for all its engines' together."""
    for node in nodes:
        by_cache: dict[str, dict[Weights, tuple[Access, float]]] = defaultdict(dict)
        for deployment in placement.deployments:
            # Which node gets an engine on CPUs is known only if there is one node.
            is_here = node.id in deployment.nodes or (deployment.replicas and len(nodes) == 1)
            answers = access.get(node.id, {}).get(deployment.demand.key)
            if is_here and answers:
                engine, answer = deployment.demand.config, answers[0]
                by_cache[answer.cache][weights_of(engine)[0]] = answer, _download_gb(engine, answer)
        for downloads in by_cache.values():
            (answer, *_), sizes = zip(*downloads.values(), strict=True)
            if sum(sizes) > answer.free_gb:
                cause = _no_disk(answer, sum(sizes), "each engine's needs.disk_gb")
                raise Unfit(f"For all its engines together, {node.name} will not do: {cause}.")


def warn_about_nodes(placement: Placement, nodes: Sequence[Node]) -> None:
    """Warn of nodes that are left out, were not checked, or have other versions than the driver."""
    for deployment in placement.deployments:
        for objection in deployment.demand.objections(nodes):
            log.warning("%s The other nodes are used.", objection)
    if silent := [node.name for node in nodes if not (node.machine or node.fault)]:
        log.warning("No answer from %s, so nothing was checked there.", listed(silent))
    answers = [(node.name, node.machine.packages) for node in nodes if node.machine]
    own = installed_packages() if answers else {}
    for package in (package for package in MATCHED_PACKAGES if package in own):
        release = own[package].partition("+")[0]
        others = [
            f"{name} has {packages[package]}"
            for name, packages in answers
            if packages.get(package) and packages[package].partition("+")[0] != release
        ]
        if others:
            message = "The run records %s %s, as on this machine, but %s. Replicas can then differ."
            log.warning(message, package, own[package], listed(others))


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
            yield f'it has no {module}. There too, run: pip install "refusal-ray[{kind.pip_extra}]"'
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
    """Whether a version that is needed is missing or too old."""
    if least is None:
        return False
    return found is None or Version(Version(found).base_version) < Version(least)


def _download_gb(engine: EngineConfig, answer: Access) -> float:
    whole = answer.whole_gb if engine.needs.disk_gb is None else engine.needs.disk_gb
    return max(whole - answer.cached_gb, 0) if answer.cache else 0


def _no_disk(answer: Access, gb: float, key: str) -> str:
    return (
        f"it has {answer.free_gb:,.1f} GB free in {answer.cache}, and {gb:,.1f} GB to download. "
        f"Free some, point its HF_HOME at a larger disk, or correct {key}"
    )
