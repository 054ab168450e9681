"""Settings in, a checked and frozen `Config` out.

Typed words and a dict, both read by `overrides`, become `edits`, as do the models that
`model_words` finds among the words. `compose` has Hydra choose the presets and applies the other
edits, and `validation` checks the result against `schema`.
"""
