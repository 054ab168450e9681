"""Prompt files and answer checks."""
