"""A trial's numbers under the names and steps that MLflow shows."""

from harness.records import EpochResult, Result

Logged = tuple[str, float, int, int]
"""A name, a value, a time in milliseconds and a step."""


def curve_metrics(epochs: tuple[EpochResult, ...], skip: int) -> list[Logged]:
    """Losses by optimizer step, and metrics by epoch. Times come from the record, so a repeat is no duplicate."""
    metrics = []
    steps = sum(epoch.steps for epoch in epochs[:skip])
    for epoch in epochs[skip:]:
        stamp = int(1000 * epoch.finished_at)
        for point in epoch.curve:
            metrics += [(name, value, stamp, steps + point.step) for name, value in point.values.items()]
        values = {**epoch.metrics, "time/epoch_seconds": epoch.seconds}
        metrics += [(name, value, stamp, epoch.number) for name, value in values.items() if value is not None]
        steps += epoch.steps
    return metrics


def final_metrics(result: Result, payer: str) -> list[Logged]:
    """Under keys of their own, since MLflow shows a curve's last value, and that is rarely the selected one."""
    values = {f"final/{name}": value for name, value in result.metrics.items() if value is not None}
    values["final/epoch"] = result.selected_epoch
    values["time/full_seconds"] = sum(epoch.seconds for epoch in result.epochs)
    values["time/paid_seconds"] = sum(epoch.seconds for epoch in result.epochs if epoch.payer == payer)
    stamp = int(1000 * result.epochs[-1].finished_at) if result.epochs else 0
    return [(name, value, stamp, 0) for name, value in values.items()]
