"""Settings in, a checked and frozen `Config` out.

Typed words (`overrides`) and a dict (`mapping`) both become `edits`. `compose` has Hydra choose the
presets and applies the other edits, and `validation` checks the result against `schema`.
"""
