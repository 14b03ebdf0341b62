"""Run and time a kernel on each kind of GPU here, and print what was found as JSON.

This file runs as a separate program, so that the driver never holds memory on a GPU.
"""

import json
import time
import warnings
from typing import Any

import torch

SIZE = 4096
REPEATS = 5
NO_KERNELS = ("no kernel image", "ARCH_MISMATCH", "invalid device function")
"""Phrases in the error that torch raises on a GPU for which it was not built."""


def teraflops(device: int, bf16: bool) -> float:
    """Measure a GPU's speed on a large matrix product, in TFLOP/s."""
    dtype = torch.bfloat16 if bf16 else torch.float32
    matrix = torch.ones(SIZE, SIZE, device=f"cuda:{device}", dtype=dtype)
    (matrix @ matrix)[0, 0].item()  # A warm-up. Reading a value waits for the GPU.
    began = time.perf_counter()
    for _ in range(REPEATS):
        product = matrix @ matrix
    product[0, 0].item()
    return 2 * SIZE**3 * REPEATS / (time.perf_counter() - began) / 1e12


def examine() -> dict[str, Any]:
    """Return the fields of `Hardware` that describe this machine's GPUs."""
    if not (torch.version.cuda or torch.version.hip):
        return {
            "gpu_problem": f"there is a GPU driver, but torch {torch.__version__} was built for CPUs alone"
        }
    # torch reports an old driver as a warning, and then says that there is no GPU.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and caught:
        return {"gpu_problem": f"torch cannot use the GPU: {_first_line(caught[0].message)}"}
    if not count:
        return {}
    kinds = {torch.cuda.get_device_name(device): device for device in range(count)}
    bf16 = all(torch.cuda.get_device_capability(device)[0] >= 8 for device in kinds.values())
    precision = "bf16" if bf16 else "fp32"
    descriptions = []
    for name, device in kinds.items():
        try:
            descriptions.append(f"{name}, {teraflops(device, bf16):.0f} TFLOP/s in {precision}")
        except RuntimeError as error:
            if any(sign in str(error) for sign in NO_KERNELS):
                problem = f"torch {torch.__version__} has no kernels for the {name}. Install a build that has"
                return {"gpus": count, "gpu_problem": problem}
            # A GPU that is only busy must not move a study to the CPU, where its trials have other keys.
            descriptions.append(f"{name}, which could not be timed: {_first_line(error)}")
    return {"gpus": count, "bf16": bf16, "gpu_description": "; ".join(descriptions)}


def _first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0].rstrip(".")


if __name__ == "__main__":
    print(json.dumps(examine()))
