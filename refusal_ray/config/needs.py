"""What an engine asks of a node, beside memory. Null switches a need off."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from refusal_ray.config.section import Section

Version = Annotated[
    str,
    StringConstraints(pattern=r"^\d+(\.\d+)*$"),
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value),
]


class Needs(Section):
    """Versions are the least that will do."""

    compute_capability: Version | None = None
    driver: Version | Literal["auto"] | None = "auto"
    """NVIDIA's. By default, the least for the CUDA that the node's torch was built with."""
    compiler: bool | None = True
    """Whether vLLM on a GPU must find a C compiler and Python's headers."""
    nvcc: Version | None = None
    packages: dict[str, Version | None] = {}
    disk_gb: Annotated[float, Field(ge=0)] | None = None
    """For the download. None for the size that the Hub states."""
    ordinary_kernels: bool = False
    """Whether it cannot start in vLLM's batch-invariant mode."""
