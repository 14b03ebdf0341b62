"""Which figures a study gets."""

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
from analysis.findings import Findings

BY_KIND = {"classification": confusion_figures, "regression": scatter_figure}


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Names that are safe in a file name and distinct, even where letter case is ignored."""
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
    if findings.search:
        yield from search_figures(findings.search, findings.source)
    yield from learning_figures(findings, arms)
    # Each data set has classes of its own, and so figures of its own.
    groups = {
        f"{task} {arm.info.dataset}".strip(): (task, arm.info.dataset) for arm in arms for task in arm.tasks
    }
    for (task, dataset), stem in zip(groups.values(), file_stems(groups).values(), strict=True):
        answered = [arm for arm in arms if arm.info.dataset == dataset and arm.answers("dev", task)]
        for kind, draw in BY_KIND.items():
            if alike := [arm for arm in answered if arm.tasks[task].kind == kind]:
                yield from draw(findings, alike, task, stem)
    yield from agreement_figures(findings, arms)


def draw_all(findings: Findings, deadline: float = math.inf) -> list[Picture]:
    """The most telling come first, and no more are begun once `time.monotonic()` passes the deadline."""
    pictures = []
    with house_style():
        for picture in _figures(findings):
            pictures.append(picture)
            if time.monotonic() > deadline:
                break
    return pictures
