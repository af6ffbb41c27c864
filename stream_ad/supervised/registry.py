"""The supervised detectors that a topology can name, and what it can say of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from stream_ad.settings import Settings

if TYPE_CHECKING:
    from stream_ad.supervised.base import SupervisedDetector


class SupervisedSettings(Settings):
    alert_from: float = Field(0.5, gt=0, le=1)  # the probability from which a known fault alerts


class PnRuleSettings(SupervisedSettings):
    coverage: float = Field(0.99, gt=0, le=1)  # of the class, after which only precise P-rules are added
    recall_floor: float = Field(0.95, ge=0, le=1)  # the share of that coverage which N-rules must leave
    min_support: float = Field(0.01, ge=0, le=1)  # of a P-rule, as a share of the class's size
    p_conditions: int = Field(3, ge=1, le=16)
    n_conditions: int = Field(6, ge=1, le=16)


class ClassifierSettings(SupervisedSettings):
    method: Literal["forest", "network", "svm"] = "forest"
    resampling: Literal["oversample", "undersample", "smote", "none"] = "oversample"


SETTINGS: dict[str, type[SupervisedSettings]] = {"classifier": ClassifierSettings, "pnrule": PnRuleSettings}
_DETECTORS = {"classifier": "Classifier", "pnrule": "PnRule"}


def lookup(name: str) -> "type[SupervisedDetector]":
    detector: type[SupervisedDetector] = getattr(
        import_module(f"stream_ad.supervised.{name}"), _DETECTORS[name]
    )
    return detector
