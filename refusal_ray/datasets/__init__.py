"""The built-in prompts, the rubric and the judge check, with their cards."""

from pathlib import Path

FOLDER = Path(__file__).parent

BUILT_IN = ("refusal_boundary", "over_refusal", "capability_retention")
