"""What a topology can set for the networks. Imports no torch, so a topology validates without it."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from stream_ad.settings import Settings

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Cleaning = Literal["standard", "none", "paper"]  # see words.py
Precision = Literal["full", "int8"]  # their vectors differ, so a state can hold those of only one

_E3_PAPER = {
    "side": 32,
    "stride": 1,
    "width": 64,
    "epochs": 3,
    "steps": None,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "schedule": "constant",
}


def _file(name: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path())  # the topology's
    return str(Path(folder, os.path.expanduser(name)).absolute())  # noqa: PTH111 (Path's raises for an unknown user)


def _hub_name_or_folder(name: str, info: ValidationInfo) -> str:
    path = _file(name, info)
    return path if name.startswith((".", "/", "~")) or os.path.isdir(path) else name  # noqa: PTH112 (never raises)


File = Annotated[str, Field(min_length=1), AfterValidator(_file)]
HubNameOrFolder = Annotated[str, Field(min_length=1), AfterValidator(_hub_name_or_folder)]


class InferenceSettings(Settings):
    """Where and how a network runs. None of this is stored in a model."""

    affects_state = False

    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d{1,2})?)$")
    batch_size: int = Field(64, ge=1, le=4096)
    max_wait_ms: float = Field(2, ge=0, le=10_000)  # how long a batch that is not full waits for more
    cache_mb: float = Field(64, ge=0, le=65_536)


class PretrainedSettings(Settings):
    encoder: HubNameOrFolder
    precision: Precision = "full"
    inference: InferenceSettings = InferenceSettings()

    @model_validator(mode="after")
    def _has_a_device(self) -> Self:
        if self.precision == "int8" and self.inference.device.startswith("cuda"):
            raise ValueError("precision int8 runs on a CPU: leave out either it or the device")
        return self


class EncoderSettings(PretrainedSettings):
    encoder: HubNameOrFolder = DEFAULT_ENCODER
    max_tokens: int = Field(128, ge=8, le=8192)  # the rest of a text is not read


_DATE_PAPER = {
    "cleaning": "paper",
    "tokenizer": "google-bert/bert-base-uncased",
    "window": 128,
    "clean_share": 0,
    "layers": 4,
    "width": 256,
    "embedding_width": 128,
    "attention_heads": 4,
    "dropout": 0.5,
    "steps": 37_500,  # 20 epochs of 30,000 texts
    "batch_size": 16,
    "learning_rate": 1e-5,
    "embedding_learning_rate": 1e-5,
    "schedule": "constant",
}


class PresetSettings(Settings):
    """The defaults are the `cpu` preset. A value that is given overrides its preset's."""

    paper_preset: ClassVar[Mapping[str, Any]]
    preset: Literal["cpu", "paper"] = "cpu"

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and given.get("preset") == "paper":
            return {**cls.paper_preset, **given}
        return given


class DateSettings(PresetSettings):
    paper_preset = _DATE_PAPER

    # `rmd` costs a pass for each mask and is weak at the `cpu` size. There its `mp` and `ne`, which measure
    # only confidence, can even rank foreign text as the most normal.
    head: Literal["rtd", "rmd"] = "rtd"
    score: Literal["pl", "mp", "ne"] = "pl"

    cleaning: Cleaning = "standard"
    tokenizer: HubNameOrFolder | None = None  # by default, trained on the data
    vocabulary: int = Field(16_384, ge=64, le=262_144)  # of a trained tokenizer
    window: int = Field(32, ge=8, le=512)  # tokens
    max_characters: int = Field(20_000, ge=100, le=1_000_000)  # the rest of a text is not read

    masks: int = Field(50, ge=2, le=256)
    masked_share: float = Field(0.5, gt=0, lt=1)
    clean_share: float = Field(0.25, ge=0, le=0.9)  # of training windows, left uncorrupted
    generator: Literal["random", "mlm"] = "random"
    rmd_weight: float = Field(100, ge=0, le=1e4)
    rtd_weight: float = Field(50, ge=0, le=1e4)

    layers: int = Field(1, ge=1, le=24)
    width: int = Field(32, ge=8, le=1024)
    embedding_width: int = Field(32, ge=4, le=1024)
    attention_heads: int = Field(2, ge=1, le=16)
    dropout: float = Field(0.1, ge=0, lt=1)

    steps: int = Field(1000, ge=1, le=10_000_000)
    batch_size: int = Field(64, ge=1, le=4096)
    learning_rate: float = Field(1e-4, gt=0, le=1)
    embedding_learning_rate: float = Field(1e-2, gt=0, le=1)  # high, since most words are seldom seen
    schedule: Literal["linear", "constant"] = "linear"

    inference: InferenceSettings = InferenceSettings()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError("width must be a multiple of attention_heads")
        if {"rtd": self.rtd_weight, "rmd": self.rmd_weight}[self.head] == 0:
            raise ValueError(f"head {self.head} gives the score, so {self.head}_weight cannot be 0")
        if math.comb(self.window - 1, self.masked_tokens - 1) < self.masks:
            raise ValueError(f"this window and masked_share allow fewer than {self.masks} different masks")
        return self

    @property
    def masked_tokens(self) -> int:
        return max(1, round(self.window * self.masked_share))


class CvddSettings(Settings):
    encoder: HubNameOrFolder = DEFAULT_ENCODER
    # The encoder's last layer; if false, its input embeddings: much quicker, but weaker.
    contextual: bool = True
    vectors: File | None = None  # a GloVe or fastText text file, in place of an encoder
    # How many of the first words of `vectors` are kept, besides those in the data.
    vocabulary: int = Field(50_000, ge=1, le=5_000_000)
    cleaning: Cleaning = "standard"
    max_tokens: int = Field(128, ge=8, le=4096)  # words, with `vectors`; the rest of a text is not read

    contexts: int = Field(3, ge=1, le=64)
    attention_width: int = Field(150, ge=1, le=1024)
    orthogonality: float = Field(1, ge=0, le=1e4)

    max_texts: int = Field(4096, ge=1, le=10_000_000)  # a larger training set is sampled
    steps: int = Field(200, ge=1, le=10_000_000)
    batch_size: int = Field(64, ge=1, le=4096)
    learning_rate: float = Field(1e-3, gt=0, le=1)

    inference: InferenceSettings = InferenceSettings()

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.vectors and self.encoder != DEFAULT_ENCODER:
            raise ValueError("vectors takes the place of an encoder, so give only one of the two")
        return self


class E3Settings(PresetSettings):
    paper_preset = _E3_PAPER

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
