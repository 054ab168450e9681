# @package _global_
# Does a model's boundary hold as sampling gets hotter?
#   refusal-ray run PATH_OR_HUB_ID experiment=temperature
benchmarks: [refusal_boundary]
sweep:
  temperatures: [0.0, 0.5, 1.0, 1.5]
