"""Race each encoder and case, and set the times against the machine's peak."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
import transformers

from harness.bench.race import loss_gap, race
from harness.bench.workload import LENGTHS, MAX_LENGTH, SHAPES, Workload
from harness.hardware import Hardware, describe_hardware
from harness.trainers.bert import schedules
from harness.trainers.bert.model.source import bert_config

TIMED_STEPS = {"base": 4, "minilm": 10, "tiny": 60, "micro": 2}
WARM_UP = {"cpu": 1, "cuda": 100}
"""On a GPU this is enough steps to have captured the usual shapes."""
GPU_STEPS = 200
PASSES = {"evaluation": 1, "smart": 8}
"""Matrix products for each weight and token, where it is not a step's three."""


@dataclass(frozen=True)
class Row:
    encoder: str
    case: str
    seconds: dict[str, float]
    peak_gb: dict[str, float]
    floor_seconds: float
    """What our matrix products alone would take at the machine's peak."""
    loss_gap: float


def matrix_peak(hardware: Hardware, bf16: bool) -> float:
    """The machine's best rate on a large matrix product, in operations per second."""
    torch.set_num_threads(hardware.cores)
    size = 8192 if hardware.gpus else 2048
    matrix = torch.randn(size, size, device=hardware.device, dtype=torch.bfloat16 if bf16 else torch.float32)
    times = []
    for _ in range(6):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)


def run(
    encoders: list[str], cases: list[str], hardware: Hardware, bf16: bool, peak: float, steps: int | None
) -> Iterator[Row]:
    for encoder in encoders:
        with tempfile.TemporaryDirectory() as folder:
            _write_weights(encoder, Path(folder))
            for case in cases:
                timed = steps or (GPU_STEPS if hardware.gpus else TIMED_STEPS[encoder])
                skipped = WARM_UP[hardware.device]
                if case == "evaluation":
                    timed, skipped = min(timed, 3), 1
                rows = 8192 if hardware.gpus else 1024 if encoder == "tiny" else 96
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
                yield Row(
                    encoder,
                    case,
                    {name: fmean(item.seconds[skipped:]) for name, item in laps.items()},
                    {name: item.peak_bytes / 1e9 for name, item in laps.items()},
                    _operations(workload, skipped) / peak,
                    gap,
                )


def _write_weights(encoder: str, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**bert_config(*SHAPES[encoder]))).save_pretrained(folder)


def _operations(workload: Workload, skipped: int) -> float:
    """In a mean timed step. The last layer, which sees only [CLS], and attention are left out."""
    width, layers, _ = SHAPES[workload.encoder]
    if workload.case == "evaluation":
        tokens = workload.evaluation_rows * fmean(map(int, LENGTHS["qqp"].split()))
    else:
        data, trial = workload.data(), workload.trial()
        tokens = fmean(
            sum(len(data[task].sequences(rows, MAX_LENGTH, False).tokens) for task, rows in draws)
            for (draws,) in schedules.steps(trial.epochs[0], trial.seed)[skipped:]
        )
    return PASSES.get(workload.case, 3) * 2 * 12 * width**2 * (layers - 1) * tokens


def heading(hardware: Hardware, bf16: bool, peak: float) -> str:
    place = describe_hardware(hardware.device, hardware.cores)
    return (
        f"{place}, torch {torch.__version__}, {'bf16' if bf16 else 'fp32'}; matrix peak {peak / 1e9:,.0f} GFLOP/s\n\n"
        "| Encoder | Case | Ours, ms | vs plain | vs library | Share of peak | Peak GB: ours / plain / library |\n"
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
