"""SVG figures. This package alone imports matplotlib."""

from refusal_ray.report.figures.gallery import Picture, draw_figures

__all__ = ["Picture", "draw_figures"]
