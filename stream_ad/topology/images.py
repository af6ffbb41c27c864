"""The `images` section of a pipeline."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from stream_ad.limits import IMAGE_SIDE
from stream_ad.topology.section import NearbyPath, Section

_Pixel = Annotated[int, Field(ge=0, le=IMAGE_SIDE)]


class ImageSettings(Section):
    folder: NearbyPath | None = None  # messages may name files under it
    crop: tuple[_Pixel, _Pixel, _Pixel, _Pixel] | None = None
    size: int = Field(896, ge=16, le=2016)  # the longest side at which `embedding` looks at a picture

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
