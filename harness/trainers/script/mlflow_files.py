"""Read back what a script logged to MLflow.

Each trial's tracking URI is a folder of its own, in MLflow's file format. Every version of MLflow can write
that, at once and with no database to create, and it is read here with no import of MLflow.
"""

from dataclasses import dataclass
from pathlib import Path

from harness.records import Attachments
from harness.trainers.script.points import Values


@dataclass(frozen=True)
class PrivateMlflow:
    folder: Path

    def environment(self) -> dict[str, str]:
        return {"MLFLOW_TRACKING_URI": self.folder.as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}

    def _runs(self) -> list[Path]:
        """The oldest first. Where there are nested runs, such as a search's own, only the outer ones count."""
        runs = [
            path.parent for path in self.folder.glob("*/*/metrics") if path.parent.parent.name != "models"
        ]
        outer = [
            run for run in runs if not (run / "tags/mlflow.parentRunId").exists() and _files(run / "metrics")
        ]
        return sorted(outer or runs, key=lambda run: (run / "params").stat().st_mtime_ns)

    def records(self) -> list[Values]:
        """Its metrics in the order in which they were logged. A line holds a time, a value and a step."""
        logged = []
        for run in self._runs():
            for name, path in _files(run / "metrics").items():
                lines = [line.split() for line in path.read_text().split("\n")[:-1]]
                order = path.stat().st_mtime_ns
                logged += [(int(line[0]), int(line[2]), order, name, float(line[1])) for line in lines]
        # A metric that was logged with no step is at step 0, however late it came.
        return [
            ({"step": step} if step else {}) | {name: value}
            for _, step, _, name, value in sorted(logged, key=lambda item: item[:3])
        ]

    def attachments(self) -> Attachments:
        params: dict[str, str] = {}
        tags: dict[str, str] = {}
        files: dict[str, Path] = {}
        for run in self._runs():
            params |= {name: path.read_text("utf-8") for name, path in _files(run / "params").items()}
            tags |= {name: path.read_text("utf-8") for name, path in _files(run / "tags").items()}
            files |= _files(run / "artifacts")
        for model in self.folder.glob("*/models/*/artifacts"):
            files |= {f"models/{model.parent.name}/{name}": path for name, path in _files(model).items()}
        return Attachments(
            params, {name: text for name, text in tags.items() if not name.startswith("mlflow.")}, files
        )


def _files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
