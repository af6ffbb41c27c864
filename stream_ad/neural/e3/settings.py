"""What a topology can set for E³. Imports no torch."""

from typing import Literal

from pydantic import Field

from stream_ad.neural.settings import InferenceSettings, PresetSettings

_PAPER = {
    "side": 32,
    "stride": 1,
    "width": 64,
    "epochs": 3,
    "steps": None,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
}


class E3Settings(PresetSettings):
    paper_preset = _PAPER

    side: int = Field(32, ge=16, le=128, multiple_of=8)  # pixels
    network: Literal["wide_resnet", "resnet", "densenet"] = "wide_resnet"
    stride: int = Field(2, ge=1, le=2)  # of the first convolution
    blocks: int = Field(1, ge=1, le=16)  # in each stage
    width: int = Field(16, ge=4, le=256)  # of the first stage: 64 with one block is WRN-10-4

    epochs: int = Field(3, ge=1, le=1000)  # over every transformed copy
    steps: int | None = Field(500, ge=1, le=10_000_000)  # ends training before the epochs do
    batch_size: int = Field(64, ge=2, le=4096)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(5e-3, gt=0, le=1)
    schedule: Literal["linear", "constant"] = "linear"

    inference: InferenceSettings = InferenceSettings()
