"""`kind: text` under `ngram`, which needs no network."""

from typing import Any

from stream_ad.kinds.base import Kind, Scorer, text_reader
from stream_ad.kinds.logs.prose import NgramScorer
from stream_ad.kinds.text.source import TextSource
from stream_ad.topology.schema import PipelineSettings


class CountedText(Kind):
    name = "text"

    def __init__(self, settings: PipelineSettings) -> None:
        super().__init__(settings)
        self._reader = text_reader(settings)

    def read_documents(self, message: bytes) -> list[Any]:
        return self._reader.read(message)

    def scorer(self, *, learning: bool, training: bool) -> Scorer:
        ngram: Any = self.settings.detectors[0].settings
        return NgramScorer(self.settings, ngram, TextSource(self.settings), learning)
