"""Hydra in, frozen models out."""
