"""The detectors that a topology can name."""

from importlib import import_module

from stream_ad.detectors.base import Detector

_DETECTORS = {
    "core": "core:CoreDistance",
    "gaussian": "gaussian:RobustGaussian",
    "hst": "hst:HalfSpaceTrees",
    "iforest": "iforest:IsolationForest",
    "knn": "knn:NearestNeighbours",
    "lof": "lof:LocalOutlierFactor",
    "ocsvm": "ocsvm:OneClassSvm",
}

DEFAULT_ENSEMBLE = ("core", "gaussian", "knn")


def names() -> list[str]:
    return sorted(_DETECTORS)


def lookup(name: str) -> type[Detector]:
    module, attribute = _DETECTORS[name].split(":")
    detector: type[Detector] = getattr(import_module(f"stream_ad.detectors.{module}"), attribute)
    return detector
