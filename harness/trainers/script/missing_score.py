"""Word the question for a script's trial that gave nothing of what the study names as the score.

The question says where the harness looked, lists the numbers that the trial did give, and shows the lines of
output that are most like the missing one. `questions.py` lists the candidates.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.errors import Candidate, Question, suggest
from harness.formats.console import Lines
from harness.formats.patterns import nearest_lines
from harness.records import dev_key
from harness.trainers.script import sources
from harness.trainers.script.choice import is_candidate
from harness.trainers.script.merging import Metric
from harness.trainers.script.questions import candidates
from harness.trainers.script.reading import EvidenceReading
from harness.trainers.user.results import find_metric

SEARCHED_LINES = 20_000
"""How many of each stream's last lines are searched for a line like the missing one."""
SEARCHED_CHARACTERS = 500
"""How much of the end of each line is searched."""
IN_SOURCE = {
    "stdout": "in its output",
    "mlflow": "in its MLflow calls",
    "tensorboard": "in TensorBoard's files",
}
"""How a message says where the harness looked, by the source's name under `metrics`."""
IN_ANY_SOURCE = "in its files, its output, its MLflow calls or TensorBoard's files"


@dataclass(frozen=True)
class MissingScore:
    """A trial in whose evidence the score was not found, with what is needed to tell the user why."""

    objective: str | None
    wanted: sources.Wanted
    """The study's `metrics`."""
    reading: EvidenceReading
    """The evidence, read as the study's `metrics` asks."""
    metrics: Sequence[Metric]
    """The metrics in that reading."""
    has_stale_file: bool
    """Whether a file that `metrics` names exists, but was left as an earlier run wrote it."""
    streams: Sequence[Iterable[bytes]]
    """The chunks of each of the trial's output streams."""
    read_as: Callable[[sources.Wanted], EvidenceReading]
    """Reads the evidence again, as if the study's `metrics` had another value."""
    metrics_in: Callable[[EvidenceReading], Sequence[Metric]]
    """Merges the series of a reading into metrics."""

    def question(self) -> Question:
        """The question that stops the study."""
        found = self._candidates()
        if isinstance(self.wanted, Mapping):
            name = self._name_of_score(self.wanted)
            place = self.wanted[name]
            text = self._explain_empty_place(name, place)
            search_text = str(place)
        else:
            text = self._explain_empty_source(self.wanted)
            search_text = self.objective or ""
        lines = []
        if search_text:
            lines = nearest_lines(search_text, self._last_lines())
        return Question(text, found, lines, gave_no_metric=True)

    def _candidates(self) -> list[Candidate]:
        """The numbers that the user could choose in place of the missing score.

        If the study's `metrics` may point to the wrong place, the numbers come from every source.
        """
        found = candidates(self.metrics)
        if self.wanted is None:
            return found
        if found and not isinstance(self.wanted, Mapping):
            return found
        all_metrics = self.metrics_in(self.read_as(None))
        return candidates(all_metrics, can_name=False)

    def _name_of_score(self, places: Mapping[str, sources.Place]) -> str:
        """The name under `metrics` that the objective means, or else the first name there."""
        if self.objective:
            name = find_metric(self.objective, [dev_key(name) for name in places])
            if name and name in places:
                return name
        return next(iter(places))

    def _explain_empty_place(self, name: str, place: sources.Place) -> str:
        """Say why nothing was found at the pattern, file or key that `metrics` gives for one name."""
        if isinstance(place, str):
            return f"no line of its output matches the pattern of '{name}', {place}"
        if not isinstance(place, sources.InFile):
            ((kind, key),) = place.model_dump().items()
            limit = "Only those in {dir}, or that Python wrote, are found"
            return f"there is no '{key}' {IN_SOURCE[kind]}. {limit}"
        if self.reading.problems:
            return self._explain_unreadable_file()
        keys_in_file = [series.key for series in self.read_as(place.file).series]
        if not keys_in_file:
            return self._explain_unwritten_file(place.file)
        key = place.key or name
        return f"{place.file} has no key '{key}'. {suggest(key, keys_in_file)}".rstrip(".?")

    def _explain_empty_source(self, source: str | None) -> str:
        """Say why the score is not in a file or a whole source. None stands for all the sources."""
        if self.reading.problems and (source or not self.metrics):
            return self._explain_unreadable_file()
        if self.metrics:
            return self._explain_unknown_objective()
        if sources.named_files(source):
            return self._explain_unwritten_file(str(source))
        where = IN_SOURCE.get(source or "", IN_ANY_SOURCE)
        return (
            f"no metric was found {where}. "
            "Print lines such as accuracy=0.9, write metrics.json to {dir}, or set 'metrics' to its file"
        )

    def _explain_unknown_objective(self) -> str:
        text = f"it gave no metric '{self.objective}'"
        names = [metric.name for metric in self.metrics if any(map(is_candidate, metric.series))]
        if names:
            text += f". {suggest(str(self.objective), names)}"
        return text.rstrip(".? ")

    def _explain_unreadable_file(self) -> str:
        return f"its results cannot be read: {self.reading.problems[0].rstrip('.')}"

    def _explain_unwritten_file(self, path: str) -> str:
        text = f"it wrote no metric to {path}"
        if self.has_stale_file:
            text += ". The file that is there is from an earlier run"
        return f"{text}. Check the path that 'metrics' names"

    def _last_lines(self) -> Iterator[str]:
        """The last `SEARCHED_LINES` lines of each output stream."""
        for chunks in self.streams:
            splitter = Lines()
            lines = (line[-SEARCHED_CHARACTERS:] for chunk in chunks for _, line in splitter.feed(chunk))
            yield from deque(lines, maxlen=SEARCHED_LINES)
