"""Race each encoder and case, and set the times against the limit."""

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
WARM_UP = {"cpu": 2, "cuda": 100}
"""On a GPU this is enough steps to have captured the usual shapes."""
GPU_STEPS = 200


@dataclass(frozen=True)
class Row:
    encoder: str
    case: str
    seconds: dict[str, float]
    peak_gb: dict[str, float]
    floor_seconds: float
    """The limit: what our linear layers' matrix products alone took, with the fastest exact product."""
    loss_gap: float


def run(
    encoders: list[str], cases: list[str], hardware: Hardware, bf16: bool, steps: int | None
) -> Iterator[Row]:
    for encoder in encoders:
        with tempfile.TemporaryDirectory() as folder:
            write_weights(encoder, Path(folder))
            for case in cases:
                timed = steps or (GPU_STEPS if hardware.device == "cuda" else TIMED_STEPS[encoder])
                skipped = WARM_UP[hardware.device]
                if case == "evaluation":
                    timed, skipped = min(timed, 3), 1
                rows = 8192 if hardware.device == "cuda" else 1024 if encoder == "tiny" else 96
                workload = Workload(
                    encoder,
                    case,
                    Path(folder),
                    hardware.device,
                    bf16,
                    hardware.cores,
                    skipped + timed,
                    evaluation_rows=rows,
                )
                gap, laps = loss_gap(workload), race(workload)
                seconds = {name: fmean(item.seconds[skipped:]) for name, item in laps.items()}
                floor = min(seconds.pop(name) for name in LIMITS if name in seconds)
                yield Row(
                    encoder,
                    case,
                    seconds,
                    {name: laps[name].peak_bytes / 1e9 for name in seconds},
                    floor,
                    gap,
                )


def write_weights(encoder: str, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**bert_config(*SHAPES[encoder]))).save_pretrained(folder)


def heading(hardware: Hardware, bf16: bool) -> str:
    place = describe_hardware(hardware.device, hardware.cores)
    onednn = [name for name, (width, *_) in SHAPES.items() if name != "micro" and uses_onednn(width)]
    product = f" (oneDNN for {', '.join(onednn)})" if onednn and hardware.device == "cpu" and not bf16 else ""
    return (
        f"{place}, torch {torch.__version__}, {'bf16' if bf16 else 'fp32'}{product}\n\n"
        "| Encoder | Case | Ours, ms | vs plain | vs library | Share of the limit | Peak GB: ours / plain / library |\n"
        "|:--|:--|--:|--:|--:|--:|--:|"
    )


def line(row: Row) -> str:
    ours = row.seconds["harness"]
    ratios = [
        f"{row.seconds[name] / ours:.2f}x" if name in row.seconds else "–" for name in ("plain", "library")
    ]
    memory = " / ".join(
        f"{row.peak_gb[name]:.2f}" if name in row.peak_gb else "–" for name in ("harness", "plain", "library")
    )
    cells = [row.encoder, row.case, f"{1000 * ours:,.1f}", *ratios, f"{row.floor_seconds / ours:.0%}", memory]
    return f"| {' | '.join(cells)} |"
