"""The detectors that a topology can name: ours, and those that installed packages offer."""

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from stream_ad.detectors.base import Detector
from stream_ad.errors import UserError
from stream_ad.settings import Settings

ENTRY_POINTS = "stream_ad.detectors"

BUILT_IN = {
    "cblof": "cblof:ClusterDistance",
    "core": "core:CoreDistance",
    "gaussian": "gaussian:RobustGaussian",
    "hbos": "hbos:Histograms",
    "hst": "hst:HalfSpaceTrees",
    "iforest": "iforest:IsolationForest",
    "knn": "knn:NearestNeighbours",
    "lof": "lof:LocalOutlierFactor",
    "ocsvm": "ocsvm:OneClassSvm",
    "pca": "pca:Residual",
    "river": "river_models:RiverModel",
    "svdd": "svdd:Svdd",
}

DEFAULT_ENSEMBLE = ("core", "gaussian", "knn")


@cache
def _offered() -> dict[str, EntryPoint]:
    """No package can replace one of ours: installing it would change what running pipelines do."""
    ours = {
        name: EntryPoint(name, f"{ENTRY_POINTS}.{place}", ENTRY_POINTS) for name, place in BUILT_IN.items()
    }
    return {one.name: one for one in entry_points(group=ENTRY_POINTS)} | ours


class _SettingsByName(Mapping[str, type[Settings]]):
    """Loads a detector only when it is asked for, since some are slow to import, and a package's may fail."""

    def __getitem__(self, name: str) -> type[Settings]:
        return lookup(name).Settings

    def __contains__(self, name: object) -> bool:
        return name in _offered()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(_offered()))

    def __len__(self) -> int:
        return len(_offered())


SETTINGS = _SettingsByName()


def including(own: Mapping[str, type[Settings]]) -> Mapping[str, type[Settings]]:
    """A kind's own detectors, and all of these."""
    return ChainMap(own, SETTINGS)  # type: ignore[arg-type]


def lookup(name: str) -> type[Detector]:
    offer = _offered()[name]
    try:
        detector = offer.load()
    except Exception as error:  # importing runs another package's code
        raise UserError(f"the detector {name} cannot be loaded from {offer.value}: {error!r}") from None
    if not (isinstance(detector, type) and issubclass(detector, Detector)):
        raise UserError(f"the detector {name} is {offer.value}, which is not a subclass of Detector")
    if inspect.isabstract(detector):
        missing = " and ".join(sorted(detector.__abstractmethods__))
        raise UserError(f"the detector {name} is {offer.value}, which lacks {missing}")
    return detector
