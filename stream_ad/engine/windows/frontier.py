"""Decides when a window is over. No one event can say so, since its clock may be wrong."""

from stream_ad.state.stateful import Stateful, stored

_MOST_VOTES = 10_000
_FEWEST_LATE, _MOST_LATE = 32, 10_000
_JUMP_REMEMBERED = 256  # closings


class Frontier(Stateful):
    """Windows are numbered from 1970. An event votes to close those that its time has left behind."""

    optional = True
    open = stored("open", 0)  # the first window that takes events
    closings = stored("closings", 0)
    typical = stored("typical", 0.0)  # events in a window
    votes = stored("votes", 0)  # how many more are for closing than against
    lowest = stored("lowest", 0)  # how far all of those agree
    run = stored("run", 0)  # votes with none against
    run_began = stored("run_began", 0)  # the first of those
    previous = stored("previous", 0)  # and the last
    late = stored("late", 0)  # events in a row
    jump = stored("jump", [0, 0, 0])  # the longest of late: from, to, and at which closing

    def vote(self, reached: int) -> int | None:
        """Takes the first window that an event leaves open. Returns that which all do, when that changes."""
        if reached <= self.open:
            self.votes, self.run = max(self.votes - 1, 0), 0
            return None
        self.lowest = min(self.lowest, reached) if self.votes else reached
        self.run_began = self.run_began if self.run else reached
        previous, self.previous = self.previous, reached
        self.votes += 1
        self.run += 1
        if self.votes >= self.needed(self.lowest):
            return self.lowest
        # A stream that has dwindled cannot give so many, but its time moves on.
        return min(previous, reached) if self.run >= 3 and reached > self.run_began else None

    def needed(self, to: int) -> float:
        """The votes to get there. Passing over a whole window takes a whole window's events."""
        return min(max(self.typical, 3) if to > self.open + 1 else max(self.typical / 16, 2), _MOST_VOTES)

    def move(self, to: int, events: float) -> None:
        """`events` is how many the last window that had any held."""
        start, end, when = self.jump
        if to - self.open > 1 and (to - self.open >= end - start or self.closings - when > _JUMP_REMEMBERED):
            self.jump = [self.open, to, self.closings]
        self.open, self.typical = to, events or self.typical
        self.closings += 1
        self.votes = self.run = 0

    def went_wrong(self, window: int) -> bool:
        """Takes a late event. So many in a row show that time had moved on by a bad clock."""
        self.late += 1
        start, end, when = self.jump
        undoes_jump = start - 1 <= window < end and self.closings - when <= _JUMP_REMEMBERED
        enough = max(self.typical / 4, _FEWEST_LATE) if undoes_jump else max(8 * self.typical, _MOST_LATE)
        return self.late >= enough

    def go_back(self, to: int) -> None:
        self.open, self.jump = to, [0, 0, 0]
        self.votes = self.run = self.late = 0
