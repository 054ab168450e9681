"""What every part of the config is made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[int, Field(ge=1)]
LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Section(BaseModel):
    # Input is hidden because a misplaced value may be an API key.
    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )
