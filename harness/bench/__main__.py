"""Time our training step against a plain PyTorch loop and the best library, on random weights and offline."""

import argparse
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec

from harness.cli import run_command
from harness.errors import InputError


def _run(arguments: argparse.Namespace) -> int:
    if missing := [name for name in ("accelerate", "torchjd", "smart_pytorch") if not find_spec(name)]:
        raise InputError(f"The benchmark's rivals need {', '.join(missing)}: pip install '.[bench]'")
    from harness.bench import cases
    from harness.hardware import probe_hardware

    hardware = probe_hardware()
    bf16 = hardware.bf16 and not arguments.fp32
    peak = cases.matrix_peak(hardware, bf16)
    rows = cases.run(arguments.encoders, arguments.cases, hardware, bf16, peak, arguments.steps)
    if arguments.json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
        return 0
    print(cases.heading(hardware, bf16, peak), flush=True)
    gaps = []
    for row in rows:
        print(cases.line(row), flush=True)
        gaps.append(row.loss_gap)
    print(f"\nWith dropout off, the contenders' losses agree within {max(gaps):.1e} (relative).")
    return 0


def main(argv: list[str] | None = None) -> int:
    encoders, cases = ["tiny", "minilm", "base"], ["single", "joint", "pcgrad", "smart", "evaluation"]
    parser = argparse.ArgumentParser(prog="python -m harness.bench", description=__doc__)
    parser.add_argument("--encoders", nargs="+", choices=[*encoders, "micro"], default=encoders)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument(
        "--steps", type=int, choices=range(1, 700), metavar="N", help="timed steps for each case"
    )
    parser.add_argument("--fp32", action="store_true", help="on a GPU, do without bf16")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
