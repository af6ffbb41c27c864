"""What a supervised detector is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

from stream_ad.explanations import Reason
from stream_ad.fields.rules import FieldRules
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.examples import Examples


class Attribution(NamedTuple):
    summary: str
    reasons: list[Reason]


class SupervisedDetector(ABC):
    """A trained model for each target class. An event's result never depends on the other events."""

    name: ClassVar[str]
    classes: list[str]

    @classmethod
    @abstractmethod
    def fit(cls, examples: Examples, settings: Any) -> tuple[Self, Floats]:
        """Also returns the examples' probabilities, as near to those of unseen events as it can."""

    @classmethod
    @abstractmethod
    def load(cls, dumped: Any) -> Self: ...

    @abstractmethod
    def dump(self) -> Any:
        """Plain values and numeric arrays."""

    @abstractmethod
    def probabilities(self, columns: EventColumns) -> Floats:
        """A row for each event, and a column for each class."""

    def rules_of(self, columns: EventColumns, targets: Ints) -> list[str]:
        """The name of what took each event for its class."""
        return [self.classes[target] for target in targets.tolist()]

    @abstractmethod
    def explain(self, document: Any, target: int, fields: FieldRules) -> Attribution: ...

    @abstractmethod
    def describe(self, fields: FieldRules) -> list[str]: ...
