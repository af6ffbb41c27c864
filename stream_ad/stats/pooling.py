"""A history of all events beside one for each key. The pooled one stands in while a key is new."""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from stream_ad.state.stateful import Fingerprint, Stateful


class Scope(NamedTuple):
    """Whose events a history holds."""

    fingerprint: Fingerprint
    keyed: bool  # whether it has a slot for each key. If not, all events go to slot 0
    sequential: bool  # whether it sees all of a key's events, so that a run among them means something
    key: Fingerprint | None = None  # of the pipeline's key, if it has one and this pools the keys for good


class _History(Protocol):
    def sections(self, prefix: str) -> Mapping[str, Stateful]: ...


History = TypeVar("History", bound=_History)


class PooledAndOwn(Generic[History]):
    """An event takes its p-value from `own` if it has a key (a slot above 0) and that history gives one.

    What `pooled` learns of the other events is the scorer's choice, since the cost differs widely.
    """

    def __init__(
        self,
        make: Callable[[Scope], History],
        fingerprint: Fingerprint,
        key: Fingerprint | None,
        only_pooled: bool = False,
    ) -> None:
        """`key` is the fingerprint of the pipeline's key, or None if it has none."""
        self.own: History | None = None
        if key is None or only_pooled:
            self.pooled = make(Scope(fingerprint, keyed=False, sequential=True, key=key))
        else:
            self.pooled = make(Scope(fingerprint, keyed=False, sequential=False))
            self.own = make(Scope({**fingerprint, **key}, keyed=True, sequential=True))

    def __iter__(self) -> Iterator[History]:
        return iter(self.by_name().values())

    def by_name(self) -> dict[str, History]:
        return {"pooled": self.pooled} | ({} if self.own is None else {"own": self.own})

    def sections(self, prefix: str = "") -> dict[str, Stateful]:
        """Their names start with the prefix, and go on with `pooled.` or `own.`."""
        return {
            name: section
            for scope, history in self.by_name().items()
            for name, section in history.sections(prefix + scope).items()
        }
