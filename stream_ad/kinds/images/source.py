"""A pipeline's pictures: from messages to what a network makes of them, a few at a time."""

from collections.abc import Sequence
from typing import Any, Protocol

from stream_ad.inputs.image_decoding import DecodedImage, decode
from stream_ad.inputs.images import ImageReader
from stream_ad.inputs.messages import Unreadable
from stream_ad.kinds.images.settings import ImagePipelineSettings


class Eye(Protocol):
    pixels_at_once: int

    def shape(self, width: int, height: int) -> tuple[int, int]: ...
    def see(self, pictures: Sequence[DecodedImage]) -> list[Any]: ...


class PictureSource:
    def __init__(self, settings: ImagePipelineSettings, reader: ImageReader) -> None:
        self.settings, self.reader = settings, reader

    def name_of(self, document: Any) -> str | None:
        named = self.reader.name_of(document)
        return named[1] if named and not self.settings.redaction.hides(named[0]) else None

    def encode(self, documents: list[Any], eye: Eye) -> list[Any]:
        """What `eye` sees in each, or why it is Unreadable. Only one batch of pixels is held at a time."""
        self.reader.require_folder()  # a lost mount must halt the stream, and not make it all dead letters
        encoded: list[Any] = [None] * len(documents)
        waiting: dict[int, DecodedImage] = {}
        for at, document in enumerate(documents):
            try:
                with self.reader.open(document) as file:
                    waiting[at] = decode(file, self.settings.images.crop, eye.shape)
            except Unreadable as fault:
                encoded[at] = Unreadable(fault.cause, fault.detail)  # its traceback would keep the pixels
            pixels = sum(picture.pixels.size // 3 for picture in waiting.values())
            if pixels >= eye.pixels_at_once or at == len(documents) - 1:
                for position, seen in zip(waiting, eye.see(list(waiting.values())), strict=True):
                    encoded[position] = seen
                waiting = {}
        return encoded
