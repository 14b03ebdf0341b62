"""A trial's total score, and the epoch that it reports."""

from collections.abc import Sequence

from harness.records import EpochResult, Metrics, overall, score_name
from harness.training.trial import Trial


def selected_epoch(trial: Trial, history: Sequence[EpochResult]) -> int:
    """The epoch that would be reported if training ended here. The earliest wins a tie."""
    eligible = [number for number in trial.eligible if number <= len(history)]
    if trial.select == "last" or not eligible:
        return len(history)
    name = score_name(trial.selection_split)
    return max(eligible, key=lambda number: history[number - 1].metrics[name] or 0.0)


def with_totals(trial: Trial, metrics: Metrics) -> Metrics:
    infos = trial.infos
    totals = {
        split: overall(infos, metrics, split) for split in sorted({name.split("/")[0] for name in metrics})
    }
    return metrics | {score_name(split): total for split, total in totals.items() if total is not None}
