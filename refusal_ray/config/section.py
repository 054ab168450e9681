"""What every part of the config is made of.

The docstring of a key is its line in docs/reference.md, which scripts/reference.py writes.
"""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[int, Field(ge=1)]
ONE_OR_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
NUMBER_AS_TEXT = BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)
"""For text that YAML reads as a number, such as the version 9.0 or a column named 1."""


class Section(BaseModel):
    # Input is hidden because a misplaced value may be an API key.
    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )
