"""One entry of a pipeline's `detectors`."""

from stream_ad.settings import Settings


class DetectorChoice(Settings):
    name: str
    settings: Settings
