"""Benchmarks and response files: from an entry or a path to checked `Prompt`s."""
