"""Decide which figures a study gets, and draw them."""

import math
import re
import time
from collections.abc import Iterable, Iterator

from analysis.figures.across import across_figure
from analysis.figures.agreement import agreement_figures
from analysis.figures.confusion import confusion_figures
from analysis.figures.forest import effects_figure, forest_figure
from analysis.figures.learning import learning_figures
from analysis.figures.picture import MOST_ARMS, Picture
from analysis.figures.scatter import scatter_figure
from analysis.figures.search import search_figures
from analysis.figures.style import house_style
from analysis.figures.tuning import tuning_figures
from analysis.findings import Findings

BY_KIND = {"classification": confusion_figures, "regression": scatter_figure}


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A file stem for each name. The stems are safe, and distinct even where letter case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:60] or "task"
        while stem in stems.values():
            stem += "_"
        stems[name] = stem
    return stems


def _figures(findings: Findings) -> Iterator[Picture]:
    arms = findings.pictured[:MOST_ARMS]
    yield from forest_figure(findings)
    yield from effects_figure(findings)
    yield from across_figure(findings)
    yield from tuning_figures(findings)
    if findings.search:
        yield from search_figures(findings.search, findings.scale_warning)
    yield from learning_figures(findings, arms)
    # Each data set has classes of its own, and so figures of its own.
    groups = {
        f"{task} {arm.info.dataset}".strip(): (task, arm.info.dataset) for arm in arms for task in arm.tasks
    }
    for (task, dataset), stem in zip(groups.values(), file_stems(groups).values(), strict=True):
        answered = [arm for arm in arms if arm.info.dataset == dataset and arm.answers("dev", task)]
        for kind, draw in BY_KIND.items():
            of_kind = [arm for arm in answered if arm.tasks[task].kind == kind]
            if of_kind:
                yield from draw(findings, of_kind, task, stem)
    yield from agreement_figures(findings, arms)


def draw_all(findings: Findings, deadline: float = math.inf) -> list[Picture]:
    """Draw a study's figures, the most telling first. None is begun once `time.monotonic()` passes `deadline`."""
    pictures = []
    with house_style():
        for picture in _figures(findings):
            pictures.append(picture)
            if time.monotonic() > deadline:
                break
    return pictures
