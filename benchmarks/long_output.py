"""Compare the harness's memory for a script that prints a great deal and for a script that prints little."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

SCRIPT = """
import sys
written = step = 0
while written < float(sys.argv[1]):
    step += 1000
    lines = (f"step={n} train_loss={1 / n:.6f} lr=0.001 {'.' * 200}\\n" for n in range(step, step + 1000))
    written += sys.stdout.write("".join(lines))
print("val_acc=0.75")
"""
"""A script that prints as many bytes as its argument says, and then a score."""
LIMIT_BYTES = 500e6
"""The benchmark fails if any one process holds more memory than this."""


def measure(output_bytes: float) -> tuple[float, int]:
    """The seconds that a study takes, and the most bytes of memory that any one process holds meanwhile."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train.py").write_text(SCRIPT)
        Path(scratch, "study.yaml").write_text(
            f"command: python train.py {output_bytes}\nseeds: 1\nrecipe: {{}}\n"
        )
        began = time.perf_counter()
        peak = 0
        command = [sys.executable, "-m", "harness.study", "study.yaml", "--no-figures"]
        driver = psutil.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            with suppress(psutil.Error):
                processes = [driver, *driver.children(recursive=True)]
                peak = max(peak, *(process.memory_info().rss for process in processes))
            time.sleep(0.05)
        if driver.returncode or ",0.75," not in Path(scratch, "reports/study/table.csv").read_text():
            raise SystemExit("The study did not give the script's score.")
        return time.perf_counter() - began, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    gigabytes = parser.parse_args().gigabytes
    _, quiet_peak = measure(1)
    seconds, peak = measure(gigabytes * 1e9)
    growth = peak / quiet_peak
    print(f"{gigabytes:g} GB of output: {seconds:.0f} s, and {peak / 1e9:.2f} GB of memory ({growth:.2f}x)")
    return int(peak > LIMIT_BYTES)


if __name__ == "__main__":
    sys.exit(main())
