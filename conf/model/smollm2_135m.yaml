# @package models.smollm2_135m
# SmolLM2 135M Instruct on transformers; needs no GPU.
engine: transformers
path: HuggingFaceTB/SmolLM2-135M-Instruct
