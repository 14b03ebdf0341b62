"""Race the contenders on each encoder and case, and format the times as a table."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
import transformers

from harness.bench.race import LIMITS, loss_gap, race
from harness.bench.workload import SHAPES, Workload
from harness.hardware import Hardware, describe_hardware
from harness.trainers.bert.model.linear import uses_onednn
from harness.trainers.bert.model.source import bert_config

TIMED_STEPS = {"base": 6, "minilm": 16, "tiny": 60, "micro": 2}
"""The steps that are timed on a CPU, by encoder."""
WARM_UP = {"cpu": 2, "cuda": 100}
"""The steps before timing starts. On a GPU, these are enough to have captured the usual shapes."""
GPU_STEPS = 200


@dataclass(frozen=True)
class Row:
    """The benchmark's figures for one encoder and case."""

    encoder: str
    case: str
    seconds: dict[str, float]
    """The mean seconds for a step, by contender."""
    peak_gb: dict[str, float]
    """The peak memory, by contender."""
    floor_seconds: float
    """The limit: the seconds for the matrix products of our linear layers alone, with the fastest exact product."""
    loss_gap: float
    """The largest relative difference between our loss and another contender's."""


def run(
    encoders: list[str], cases: list[str], hardware: Hardware, bf16: bool, steps: int | None
) -> Iterator[Row]:
    """Yield the figures for each encoder and case. With no `steps`, the encoder and device decide how many."""
    for encoder in encoders:
        default_steps = GPU_STEPS if hardware.device == "cuda" else TIMED_STEPS[encoder]
        with tempfile.TemporaryDirectory() as folder:
            write_weights(encoder, Path(folder))
            for case in cases:
                timed = steps or default_steps
                warm_up = WARM_UP[hardware.device]
                if case == "evaluation":
                    # A step is a whole pass over the rows.
                    timed = min(timed, 3)
                    warm_up = 1
                workload = Workload(
                    encoder,
                    case,
                    Path(folder),
                    hardware.device,
                    bf16,
                    threads=hardware.cores,
                    steps=warm_up + timed,
                    evaluation_rows=_evaluation_rows(encoder, hardware.device),
                )
                yield _measure(workload, warm_up)


def _evaluation_rows(encoder: str, device: str) -> int:
    if device == "cuda":
        return 8192
    if encoder == "tiny":
        return 1024
    return 96


def _measure(workload: Workload, warm_up: int) -> Row:
    gap = loss_gap(workload)
    laps = race(workload)
    seconds = {name: fmean(item.seconds[warm_up:]) for name, item in laps.items()}
    floor = min(seconds.pop(name) for name in LIMITS if name in seconds)
    peak_gb = {name: laps[name].peak_bytes / 1e9 for name in seconds}
    return Row(workload.encoder, workload.case, seconds, peak_gb, floor, gap)


def write_weights(encoder: str, folder: Path) -> None:
    """Save a BERT of the named size with random weights, for all the contenders to load."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**bert_config(*SHAPES[encoder]))).save_pretrained(folder)


def heading(hardware: Hardware, bf16: bool) -> str:
    """A line that names the machine and the precision, and then the table's header."""
    place = describe_hardware(hardware.device, hardware.cores)
    onednn = [name for name, (width, *_) in SHAPES.items() if name != "micro" and uses_onednn(width)]
    precision = "bf16" if bf16 else "fp32"
    if onednn and hardware.device == "cpu" and not bf16:
        precision += f" (oneDNN for {', '.join(onednn)})"
    return (
        f"{place}, torch {torch.__version__}, {precision}\n\n"
        "| Encoder | Case | Ours, ms | vs plain | vs library | Share of the limit | Peak GB: ours / plain / library |\n"
        "|:--|:--|--:|--:|--:|--:|--:|"
    )


def table_line(row: Row) -> str:
    """Format one row of the Markdown table. A contender that did not run gets a dash."""
    ours = row.seconds["harness"]
    ratios = {name: f"{seconds / ours:.2f}x" for name, seconds in row.seconds.items()}
    peaks = {name: f"{peak:.2f}" for name, peak in row.peak_gb.items()}
    cells = [
        row.encoder,
        row.case,
        f"{1000 * ours:,.1f}",
        ratios.get("plain", "–"),
        ratios.get("library", "–"),
        f"{row.floor_seconds / ours:.0%}",
        " / ".join(peaks.get(name, "–") for name in ("harness", "plain", "library")),
    ]
    return f"| {' | '.join(cells)} |"
