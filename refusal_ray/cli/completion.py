"""Shell completion. It runs at each Tab, so it lists files, and imports no config."""

import re
from argparse import ArgumentParser, Namespace

from argcomplete import CompletionFinder, shellcode
from argcomplete.completers import FilesCompleter

from refusal_ray.paths import CONF, DATASETS

_files = FilesCompleter()
_NO_BENCHMARKS = ("judge_check", "drift")


class _Finder(CompletionFinder):
    """Offers paths and overrides after a flag too, where argparse expects no more of them."""

    def collect_completions(
        self, active_parsers: list[ArgumentParser], parsed_args: Namespace, cword_prefix: str
    ) -> list[str]:
        found = super().collect_completions(active_parsers, parsed_args, cword_prefix)
        found = found or _files(cword_prefix)
        if any(action.dest == "overrides" for action in active_parsers[-1]._actions):
            found += [word for word in _overrides(cword_prefix) if word.startswith(cword_prefix)]
        return found


def complete(parser: ArgumentParser) -> None:
    """Answer the shell, and exit."""
    _Finder()(parser, always_complete_options=False)


def shell_code() -> str:
    """It serves both bash and zsh."""
    return shellcode(["refusal-ray"])


def _overrides(prefix: str) -> list[str]:
    presets = _presets()
    typed = re.fullmatch(r"(?P<head>\+?(?P<key>[\w.-]+)=(\[(.*,)?)?)(?P<item>.*)", prefix)
    if not typed:
        return [f"{key}=" for key in (*presets, "baseline", "run_dir")]
    values = presets.get(typed["key"], [])
    if not values or (typed["key"] == "benchmarks" and typed["item"]):
        values += _files(typed["item"])
    return [typed["head"] + value for value in values]


def _presets() -> dict[str, list[str]]:
    sets = [*DATASETS.glob("*.yaml"), *DATASETS.glob("*.jsonl")]
    found = {"benchmarks": [file.stem for file in sorted(sets) if file.stem not in _NO_BENCHMARKS]}
    for file in sorted(CONF.glob("*/*.yaml")):
        found.setdefault(file.parent.name, []).append(file.stem)
    return found
