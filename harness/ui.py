"""Start the MLflow UI on the store, and print links that land on the runs."""

import argparse
import signal
import sys

from harness.cli import add_store_flag, run_command


def _serve(arguments: argparse.Namespace) -> int:
    from harness.store.client import server_uri, without_password
    from harness.store.logged import logged_studies
    from harness.store.ui import HOST, free_port, serving, study_link, trials_link

    # The oldest comes first, so that the latest run of each study is the one that stays.
    latest = {study.manifest.name: study for study in reversed(logged_studies(arguments.store))}

    def print_links(base: str) -> None:
        print(f"MLflow is at {base}")
        for name, study in latest.items():
            print(f"\n{name} ({study.manifest.profile})")
            print(f"  trials: {trials_link(base, study.experiment_id)}")
            print(f"  table and figures: {study_link(base, study.experiment_id, study.run_id)}")

    uri = server_uri()
    if uri and uri.startswith("http"):
        print_links(without_password(uri).rstrip("/"))
        return 0
    port = free_port(arguments.port)
    with serving(arguments.store, port) as server:
        print_links(f"http://{HOST}:{port}")
        print("\nPress Ctrl-C to stop.", flush=True)
        return server.wait()


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.ui", description=__doc__)
    add_store_flag(parser)
    parser.add_argument(
        "--port", type=int, help="the port, on 127.0.0.1 (default: 5000, or the next free one)"
    )
    arguments = parser.parse_args(argv)
    return run_command(lambda: _serve(arguments))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
