"""The table of budget against alerts, as the summary and the report show it."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_ad.offline.budgets import Tally
from stream_ad.offline.evaluation import Catch
from stream_ad.offline.job import Job

_LOOSEST = 0.1  # p-value: a rate that comes to more on a slow stream is no budget


class BudgetRow(NamedTuple):
    tally: Tally
    catch: Catch
    in_force: bool


class BudgetTable:
    """From the strictest budget to the loosest."""

    def __init__(self, job: Job) -> None:
        self._job, own = job, job.budgets.in_force(job.stats.counts)
        rows = [
            BudgetRow(it, job.evaluation.catch(at), it is own)
            for at, it in enumerate([own, *job.budgets.others])
            if it is own or (it.budget != own.budget and it.threshold <= _LOOSEST)
        ]
        self.rows = sorted(rows, key=lambda row: (row.tally.flagged, row.tally.threshold))
        self._has_labels = bool(job.evaluation.anomalous or job.evaluation.normal)
        self._has_runs = job.evaluation.marks_stretches

    @property
    def headings(self) -> list[str]:
        labelled = ["Caught", "False"] * self._has_labels + ["Runs caught"] * self._has_runs
        return ["Budget", "Alerts", f"Flagged {self._job.noun}s", *labelled]

    def cells(self, row: BudgetRow) -> list[str]:
        runs = f"{row.catch.runs:,} of {self._job.evaluation.runs:,}"
        labelled = [f"{row.catch.caught:,}", f"{row.catch.false:,}"] * self._has_labels
        alerts = f"{row.tally.alerts:,}{'' if row.tally.has_all_alerts else '+'}"
        return [row.tally.budget, alerts, f"{row.tally.flagged:,}", *labelled, *[runs] * self._has_runs]

    def notes(self) -> Iterator[str]:
        if self._has_labels:
            yield f"Caught and False count flagged {self._job.noun}s, of which one alert may hold many."
        if not all(row.tally.has_all_alerts for row in self.rows):
            yield "+ means at least: replay with that budget to count all its alerts."

    def suggestion(self) -> tuple[str, str]:
        """The words that lead to a budget to paste, and that budget."""
        own = next(row for row in self.rows if row.in_force)
        others = [row for row in self.rows if not row.in_force]
        best = max(others, key=self._f1)
        if self._f1(best) > self._f1(own):
            return "For the best balance of caught and false (F1)", best.tally.budget
        looser = next((row for row in others if row.tally.flagged > own.tally.flagged), others[-1])
        return "To choose another row", looser.tally.budget

    def _f1(self, row: BudgetRow) -> float:
        evaluation, catch = self._job.evaluation, row.catch
        found, wanted = (
            (catch.runs, evaluation.runs) if self._has_runs else (catch.caught, evaluation.anomalous)
        )
        return found and 2 * found / (found + catch.false + wanted)

    def describe(self) -> Iterator[str]:
        table = [self.headings, *map(self.cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        marks = ["", *("  <- in force" * row.in_force for row in self.rows)]
        for (name, *figures), mark in zip(table, marks, strict=True):
            yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]) + mark
        yield from self.notes()
        lead, budget = self.suggestion()
        yield f"{lead}, add --set alerts.false_alarms={budget}, or put this in the pipeline:"
        yield f"  alerts: {{false_alarms: {budget}}}"
