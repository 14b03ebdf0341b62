"""The benchmark's figures as a Markdown table."""

import torch

from harness.bench.cases import Row
from harness.hardware import Hardware, describe_hardware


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
