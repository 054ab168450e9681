# @package models.smollm2_360m
# SmolLM2 360M Instruct on transformers; needs no GPU.
engine: transformers
path: HuggingFaceTB/SmolLM2-360M-Instruct
