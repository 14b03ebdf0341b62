"""Run and time a kernel on each kind of GPU here, and print what was found as JSON.

It is a program of its own, so that the driver never holds memory on a GPU.
"""

import json
import time
import warnings
from typing import Any

import torch

SIZE, REPEATS = 4096, 5
NO_KERNELS = ("no kernel image", "ARCH_MISMATCH", "invalid device function")


def teraflops(device: int, bf16: bool) -> float:
    """The rate of a large matrix product."""
    matrix = torch.ones(SIZE, SIZE, device=f"cuda:{device}", dtype=torch.bfloat16 if bf16 else torch.float32)
    (matrix @ matrix)[0, 0].item()
    began = time.perf_counter()
    for _ in range(REPEATS):
        product = matrix @ matrix
    product[0, 0].item()
    return 2 * SIZE**3 * REPEATS / (time.perf_counter() - began) / 1e12


def examine() -> dict[str, Any]:
    """The fields of `Hardware` that describe its GPUs."""
    if not (torch.version.cuda or torch.version.hip):
        return {
            "gpu_problem": f"there is a GPU driver, but torch {torch.__version__} was built for CPUs alone"
        }
    # torch reports an old driver as a warning, and then says that there is no GPU.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        return (
            {"gpu_problem": f"torch cannot use the GPU: {_first_line(caught[0].message)}"} if caught else {}
        )
    kinds = {torch.cuda.get_device_name(device): device for device in range(count)}
    bf16 = all(torch.cuda.get_device_capability(device)[0] >= 8 for device in kinds.values())
    found = []
    for name, device in kinds.items():
        try:
            found.append(f"{name}, {teraflops(device, bf16):.0f} TFLOP/s in {'bf16' if bf16 else 'fp32'}")
        except RuntimeError as error:
            if any(sign in str(error) for sign in NO_KERNELS):
                problem = f"torch {torch.__version__} has no kernels for the {name}. Install a build that has"
                return {"gpus": count, "gpu_problem": problem}
            # A GPU that is only busy must not move a study to the CPU, where its trials have other keys.
            found.append(f"{name}, which could not be timed: {_first_line(error)}")
    return {"gpus": count, "bf16": bf16, "gpu_description": "; ".join(found)}


def _first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0].rstrip(".")


if __name__ == "__main__":
    print(json.dumps(examine()))
