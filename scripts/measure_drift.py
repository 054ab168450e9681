"""Measure drift against the exact KL divergence, with real weights on both engines.

    python -m scripts.measure_drift FOLDER

The folder gets the variants and the runs, and what it already has is used again.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import refusal_ray
from refusal_ray.cluster.isolation import LOOPBACK, QUIET
from refusal_ray.paths import DATASETS
from refusal_ray.plan.drift_texts import BUILT_IN
from scripts.benchmarks.real_vllm import engine_arguments
from scripts.drift_simulation import coverage
from tests.support.weights import edited, exact_drift, local_copy, noisy_copy


def without_direction(folder: Path) -> Path:
    """As an abliteration does: no layer writes along one direction, here a random one."""

    def edit(tensors: dict[str, torch.Tensor]) -> None:
        direction = torch.randn(576, 1, generator=torch.Generator().manual_seed(0))
        direction /= direction.norm()
        for name in [name for name in tensors if "o_proj" in name or "down_proj" in name]:
            tensors[name] -= direction @ (direction.T @ tensors[name].float())

    return edited(local_copy(folder), edit)


def without_layer(folder: Path) -> Path:
    """This model is sound at most tokens, and wrecked at a few."""
    return edited(local_copy(folder), lambda t: t["model.layers.8.mlp.down_proj.weight"].zero_())


VARIANTS = {
    "copy": local_copy,
    **{f"noise-{size}": partial(noisy_copy, size=size) for size in (0.03, 0.1, 0.3, 0.5, 1.5)},
    "direction": without_direction,
    "layer": without_layer,
}


def main(folder: Path) -> None:
    os.environ.update(QUIET | LOOPBACK)
    models = {"base": folder / "base", **{name: folder / "variants" / name for name in VARIANTS}}
    for name, path in models.items():
        if not path.exists():
            VARIANTS.get(name, local_copy)(path)
    models["adapter"] = DATASETS / "overcautious"
    base, *variants = models.values()
    if not (file := folder / "exact.npy").exists():
        rows = map(json.loads, BUILT_IN.read_text().splitlines())
        np.save(file, exact_drift(base, variants, [(r["prompt"], r["response"]) for r in rows]))
    runs = [
        _run(folder / "transformers", models, {"engine": "transformers"}),
        _run(folder / "vllm", models, {"engine_args": engine_arguments()}),
    ]
    print("| Variant | Exact | transformers | vLLM | Coverage, 100 texts | 20 texts |")
    for name, exact in zip(list(models)[1:], np.load(file)[:, :, 0], strict=True):
        found = [run.drifts[name].kl for run in runs]
        cells = [f"{kl / exact.mean():.1%}" if exact.any() else f"{kl:.1g}" for kl in found]
        draw = partial(np.random.Generator.choice, a=exact)
        cells += [coverage(draw, exact.mean(), size) for size in (100, 20)]
        print("|", " | ".join([name, f"{exact.mean():.3g}", *cells]), "|")


def _run(folder: Path, models: dict[str, Path], keys: dict[str, object]) -> refusal_ray.Run:
    if folder.exists():
        return refusal_ray.open_run(folder)
    chosen = {name: {"path": str(path), **keys} for name, path in models.items()}
    return refusal_ray.run({"models": chosen, "drift": True, "benchmarks": [], "run_dir": folder})


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
