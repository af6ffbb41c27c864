"""What a topology can set for one pipeline, whatever its kind. Start with pipeline.py."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    affects_state: ClassVar[bool] = True  # or else it stays out of fingerprints
