"""Stand-ins for NVIDIA's tools, which print what the real ones do."""

import os
from pathlib import Path

A100 = "NVIDIA A100-SXM4-80GB, 81920, 8.0, 570.86.15"
H200 = "NVIDIA H200, 143771, 9.0, 580.95.05"


def tools(folder, gpus, nvcc=None):
    """A CUDA_HOME, whose `bin` also holds nvidia-smi."""
    programs = {"nvidia-smi": "\n".join(gpus)}
    if nvcc:
        programs["nvcc"] = f"Cuda compilation tools, release {nvcc}, V{nvcc}.88"
    (bin := Path(folder, "bin")).mkdir(parents=True)
    for name, output in programs.items():
        (bin / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (bin / name).chmod(0o755)
    return {"PATH": f"{bin}:{os.environ['PATH']}", "CUDA_HOME": str(folder)}
