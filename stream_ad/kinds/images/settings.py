"""The settings of `kind: images` and of its detectors. Imports no torch."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from stream_ad.detectors import registry
from stream_ad.detectors.base import WindowSettings
from stream_ad.inputs.images import ImageReader
from stream_ad.limits import IMAGE_SIDE
from stream_ad.neural.settings import E3Settings, HubNameOrFolder, PretrainedSettings
from stream_ad.settings.pipeline import MessageReader, PipelineSettings
from stream_ad.settings.section import NearbyPath, Section

MIN_E3_IMAGES = 160  # a fifth of them calibrate

_Pixel = Annotated[int, Field(ge=0, le=IMAGE_SIDE)]


class ImageEmbeddingSettings(PretrainedSettings, WindowSettings):
    encoder: HubNameOrFolder = "facebook/dinov2-small"
    k: int = Field(5, ge=1, le=32)
    patches: int = Field(64, ge=0, le=512)  # kept of each image; 0 looks only at the whole
    patch_window: int = Field(256, ge=32, le=4096)  # images whose patches are kept


class E3DetectorSettings(E3Settings):
    score: Literal["pl", "mp", "ne", "none"] = "ne"  # `none` leaves scoring to the other detectors
    warm_up: int = Field(1000, ge=MIN_E3_IMAGES, le=50_000)  # with no `model`, a partition trains on these


class ImageSettings(Section):
    folder: NearbyPath | None = None  # messages may name files under it
    crop: tuple[_Pixel, _Pixel, _Pixel, _Pixel] | None = None
    size: int = Field(896, ge=16, le=2016)  # the longest side at which `embedding` looks at an image

    @field_validator("crop", mode="before")
    @classmethod
    def _has_four_edges(cls, given: Any) -> Any:
        edges = given.split(",") if isinstance(given, str) else given
        if edges is not None and (not isinstance(edges, list | tuple) or len(edges) != 4):
            raise ValueError("write [left, top, right, bottom], in pixels")
        return edges

    @field_validator("crop")
    @classmethod
    def _is_not_empty(cls, crop: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if crop and (crop[0] >= crop[2] or crop[1] >= crop[3]):
            raise ValueError("write [left, top, right, bottom], with right above left and bottom above top")
        return crop


class ImagePipelineSettings(PipelineSettings):
    content = "image"
    # The vector detectors take their vectors from the network that they are listed with.
    is_independent = True
    detector_families = (
        registry.including({"embedding": ImageEmbeddingSettings}),
        registry.including({"e3": E3DetectorSettings}),
    )

    images: ImageSettings = ImageSettings()

    @property
    def uses_a_network(self) -> bool:
        return True

    @property
    def why_no_feedback(self) -> str:
        return "a memory cannot describe a picture; to make it normal, train on pictures that include it"

    def image_reader(self) -> ImageReader:
        return ImageReader(self.fields, self.images.folder, only_json=self.format == "json")

    def message_reader(self) -> MessageReader:
        images = self.image_reader()
        return MessageReader(images.read, images.require_image)
