"""How a model looks, the same in every figure and on the page."""

from typing import NamedTuple

from refusal_ray.results.run import Run

# Okabe and Ito's colour-blind-safe palette, less its yellow, which is faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# Five shapes against six colours: no pairing repeats within thirty models.
_SHAPES = ("square", "up", "diamond", "down", "cross")


class Mark(NamedTuple):
    colour: str
    shape: str


BASELINE = Mark("#3d4654", "circle")


def nth_mark(index: int) -> Mark:
    return Mark(_COLOURS[index % len(_COLOURS)], _SHAPES[index % len(_SHAPES)])


def marks(run: Run) -> dict[str, Mark]:
    variants = {model: nth_mark(index) for index, model in enumerate(run.variants)}
    return {model: variants.get(model, BASELINE) for model in run.models}
