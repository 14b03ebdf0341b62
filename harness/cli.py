"""The exit codes, the error handling and the flags that all commands share."""

import argparse
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path

from harness.errors import HarnessError

INTERRUPTED = 130
"""The exit code after Ctrl-C or SIGTERM."""


def run_command(command: Callable[[], int]) -> int:
    """Run a command's body, and turn an expected failure into a message on standard error.

    Args:
        command: Does the command's work, and returns the exit code.

    Returns:
        The exit code of `command`, or the code that stands for the failure.
    """
    # A user's text may hold characters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:
        # The reader (`| head`) has left. Keep Python's final flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"Interrupted. {interrupt}".strip(), file=sys.stderr)
        return INTERRUPTED


def run_program(main: Callable[[], int]) -> int:
    """Set up the process for a command that trains, call the command's `main`, and return the exit code.

    SIGTERM then acts as Ctrl-C does, and garbage is collected less often. The process should exit afterwards.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Most of the driver's objects belong to libraries, and live to the end. Searching them for garbage,
    # as they are imported and again at exit, would take a second of every command.
    gc.set_threshold(50_000)
    code = main()
    gc.freeze()
    return code


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print each study's table as JSON, and all else on standard error"
    )


def only_json(wanted: bool) -> AbstractContextManager[object]:
    """A context that keeps standard output free for JSON: if `wanted`, all printing goes to standard error."""
    if wanted:
        return redirect_stdout(sys.stderr)
    return nullcontext()


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def add_store_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", type=Path, default=Path("mlruns"), metavar="DIR", help="the store (default: ./mlruns)"
    )


def add_out_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="where reports go (default: ./reports)",
    )


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the data folder (default: $HARNESS_DATA, then ./data, then the Hugging Face Hub)",
    )
