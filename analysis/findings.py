"""Everything that is computed about a study, before any of it is formatted."""

from collections.abc import Iterator
from functools import cached_property

from analysis.arms import Arm
from analysis.comparisons import Comparison, best, compare_all
from analysis.measures import TOTAL, Measure, headline, parse_key
from analysis.reader import ArmReader
from analysis.search import read_search
from harness.records import StudyRecord

RESULT_COLUMNS = ("arm", "seed", "split", "task", "metric", "value")


class Findings:
    def __init__(self, study: StudyRecord) -> None:
        self.study = study
        self.manifest = study.manifest
        self.reader = ArmReader(study)
        self.arms = [self.reader.arm(info.name) for info in study.manifest.arms if info.role == "arm"]
        self.search = read_search(self.reader)
        self.headline = headline(arm.tasks for arm in self.arms or self.finalists)

    @property
    def source(self) -> str:
        """What every table and figure says about where its numbers come from."""
        return f"Profile: {self.manifest.profile}. Data: {self.manifest.data_source.rstrip('.')}."

    @cached_property
    def finalists(self) -> list[Arm]:
        """A search's top points on fresh seeds, best first, or else its best point."""
        if self.search is None:
            return []
        return [self.reader.arm(p.info.name) for p in self.search.confirmed or self.search.ranked[:1]]

    @property
    def pictured(self) -> list[Arm]:
        """The arms that figures show."""
        return [arm for arm in self.arms + self.finalists[: 1 if self.arms else None] if arm.runs]

    def measures(self, arms: list[Arm], split: str) -> list[Measure]:
        """Those that some arm has on this split, with the total last unless it would repeat a column."""
        found = list(dict.fromkeys(measure for arm in arms for measure in arm.measures))
        found += [TOTAL] if self.headline == TOTAL else []
        return [m for m in found if any(arm.values(m, split) or arm.undefined(m, split) for arm in arms)]

    def reference(self, arm: Arm) -> Arm | None:
        if arm.info.versus:
            return self.reader.arm(arm.info.versus)
        members = [self.reader.arm(member) for member in arm.info.members]
        return best(members, self.headline) if members else None

    @cached_property
    def comparisons(self) -> dict[str, dict[str, Comparison]]:
        """By split, then by arm."""
        pairs = [(arm, reference) for arm in self.arms if (reference := self.reference(arm))]
        return {split: compare_all(pairs, self.headline, split) for split in ("dev", "test")}

    @cached_property
    def runners_up(self) -> dict[str, Comparison]:
        """Each other confirmed point against the chosen one."""
        if self.search is None:
            return {}
        pairs = [(arm, self.finalists[0]) for arm in self.finalists[1:]]
        return compare_all(pairs, self.search.measure, self.search.split)

    def results(self) -> Iterator[tuple[str, int, str, str, str, float | None]]:
        """Every metric of every complete run, under `RESULT_COLUMNS`."""
        for info in self.manifest.arms:
            if info.role == "point":
                runs = {seed: (r.tasks, r.metrics) for seed, r in self.reader.results(info.name).items()}
            else:
                arm = self.reader.arm(info.name)
                runs = {seed: (arm.tasks, run.metrics) for seed, run in arm.runs.items()}
            for seed, (tasks, metrics) in runs.items():
                for key in sorted(metrics):
                    split, measure = parse_key(key, tasks)
                    yield info.name, seed, split, measure.task, measure.metric, metrics[key]
