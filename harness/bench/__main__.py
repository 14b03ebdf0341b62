"""Time our training step against a plain PyTorch loop and the best library, on random weights and offline."""

import argparse
import json
import sys
from dataclasses import asdict, replace
from importlib.util import find_spec

from harness.cli import run_command
from harness.errors import InputError, ResourceError


def _run(arguments: argparse.Namespace) -> int:
    missing = [name for name in ("accelerate", "torchjd", "smart_pytorch") if not find_spec(name)]
    if missing:
        raise InputError(f"The benchmark's rivals need {', '.join(missing)}: pip install '.[bench]'")
    from harness.bench import cases
    from harness.hardware import probe_hardware

    hardware = probe_hardware()
    if arguments.gpu and hardware.device != "cuda":
        raise ResourceError(f"--gpu: {hardware.gpu_problem or 'there is no GPU here'}.")
    hardware = replace(hardware, cores=arguments.threads or hardware.cores)
    bf16 = arguments.bf16 or (hardware.bf16 and not arguments.fp32)
    rows = cases.run(arguments.encoders, arguments.cases, hardware, bf16, arguments.steps)
    if arguments.json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
        return 0
    print(cases.heading(hardware, bf16), flush=True)
    gaps = []
    for row in rows:
        print(cases.table_line(row), flush=True)
        gaps.append(row.loss_gap)
    print(f"\nWith dropout off, the contenders' losses agree within {max(gaps):.1e} (relative).")
    if hardware.device == "cpu" and hardware.cpu_bf16 and not bf16:
        print("This CPU has bf16: --bf16 times that.")
    return 0


def main(argv: list[str] | None = None) -> int:
    encoders = ["tiny", "minilm", "base"]
    cases = ["single", "joint", "pcgrad", "smart", "evaluation"]
    parser = argparse.ArgumentParser(prog="python -m harness.bench", description=__doc__)
    parser.add_argument("--encoders", nargs="+", choices=[*encoders, "micro"], default=encoders)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument(
        "--steps", type=int, choices=range(1, 700), metavar="N", help="timed steps for each case"
    )
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--fp32", action="store_true", help="on a GPU, do without bf16")
    precision.add_argument("--bf16", action="store_true", help="use bf16 on a CPU too")
    parser.add_argument("--threads", type=int, choices=range(1, 1025), metavar="N", help="default: all cores")
    parser.add_argument("--gpu", action="store_true", help="fail if there is no GPU to run on")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    arguments = parser.parse_args(argv)
    return run_command(lambda: _run(arguments))


if __name__ == "__main__":
    sys.exit(main())
