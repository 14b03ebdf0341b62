"""Show how a data file is read: its columns, its labels, the rows skipped and the first examples."""

import argparse
import json
import sys
from collections.abc import Sequence

from harness.cli import run_command


def _boolean(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("expected true or false")
    return word.lower() == "true"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.data", description=__doc__)
    parser.add_argument("file", metavar="FILE", help="a data file, or hf://datasets/OWNER/NAME[@REV]/FILE")
    parser.add_argument("--text", nargs="+", metavar="COL", help="the text column, or two for pairs")
    parser.add_argument("--label", metavar="COL", help="the label column")
    parser.add_argument("--kind", choices=["classification", "regression"], help="what the labels are")
    parser.add_argument("--json", action="store_true", help="print the reading as JSON")
    group = parser.add_argument_group(
        "format", "The keys of a task's `format`. What is left out is detected."
    )
    group.add_argument("--type", choices=["csv", "json", "jsonl", "parquet", "excel", "fasttext"])
    group.add_argument("--separator", metavar="CHAR", help="one character, or tab, space or none")
    group.add_argument("--quoting", type=_boolean, metavar="true|false", help="whether quotes enclose fields")
    group.add_argument("--charset", metavar="NAME", help="the text encoding, such as cp1252")
    group.add_argument(
        "--header", type=_boolean, metavar="true|false", help="whether a row names the columns"
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--sheet", metavar="NAME", help="the Excel sheet")
    return parser


def _show(arguments: argparse.Namespace) -> int:
    # Imported here, so that --help does not wait for Arrow.
    from harness.data.summary import describe, summarise
    from harness.data.task import FileFormat

    format = FileFormat(**{key: getattr(arguments, key) for key in FileFormat.model_fields})
    summary = summarise(arguments.file, arguments.text, arguments.label, arguments.kind, format)
    if arguments.json:
        print(json.dumps(summary, indent=2))
    else:
        print(describe(summary))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return run_command(lambda: _show(arguments))


if __name__ == "__main__":
    sys.exit(main())
