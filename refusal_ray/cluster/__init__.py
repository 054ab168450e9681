"""Placement, actors and the pool."""
