"""docs/reference.md is generated, and leaves nothing out."""

from refusal_ray.config.section import Section
from refusal_ray.schema import TrialRow
from scripts import reference


def sections(base=Section):
    for section in base.__subclasses__():
        yield section
        yield from sections(section)


def test_the_page_is_what_the_script_writes():
    written = reference.PAGE.read_text(encoding="utf-8")
    assert written == reference.page(), "Run `python scripts/reference.py`."


def test_every_key_flag_and_column_is_described():
    texts = {
        f"{owner.__name__}.{name}": text
        for owner in sections()
        for name, text in reference.descriptions(owner).items()
    }
    for command, parser in reference.commands().items():
        flags = [a for a in parser._actions if a.option_strings and a.dest != "help"]
        texts |= {f"{command} {flag.dest}": flag.help for flag in flags}
    # A column of the statistics that has no description means what it does for a trial.
    for_trials = reference.columns(TrialRow)
    for row in reference.TABLES.values():
        for name, text in reference.columns(row).items():
            texts[f"{row.__name__}.{name}"] = text or for_trials.get(name)
    assert {"Needs.nvcc", "Credit.url", "run resume", "TrialRow.seed"} <= texts.keys()
    page = reference.page()
    assert [name for name, text in texts.items() if not text or text not in page] == []
