"""Turn a study into the study that a gate runs: the baseline at a ref, against the baseline in the working tree."""

from dataclasses import replace

from harness.errors import InputError
from harness.spec.code import CodeVersion
from harness.spec.study import Arm, Gate, Requirement, Study
from harness.spec.study_file import ArmKeys, TableStyle

CANDIDATE = "working tree"
"""The name of the arm that holds the change. The other arm is named after the ref."""
MAX_SEEDS = 20
FIRST_SEEDS = 3
"""Fewer seeds than this could hardly ever decide."""
UNUSED_KEYS = ("search", "tune", "across", "baseline", "paper")


def gate_study(study: Study, against: str, require: Requirement) -> Study:
    """The study of two arms with which a gate compares the working tree and a ref.

    Args:
        study: The user's study. Only its baseline runs.
        against: The ref.
        require: What the working tree must show.

    Raises:
        InputError: The study has no code of the user's, no single baseline, or no margin where one is needed.
    """
    if not study.file.has_code:
        raise InputError(
            f"{study.source}: a gate compares versions of your code, so it needs 'command' or 'trainer'."
        )
    if require == "not-worse" and study.file.margin is None:
        raise InputError("--require not-worse needs the largest loss that you accept. Add --margin X.")
    if not against.strip() or against == CANDIDATE:
        raise InputError(f"--against: expected a branch, a tag or a commit, not {against!r}.")
    baseline = replace(_baseline(study), keys=ArmKeys(), factors={}, method="", dataset="")
    patches = baseline.code.patches
    arms = {
        against: replace(baseline, name=against, code=CodeVersion(against, patches)),
        CANDIDATE: replace(baseline, name=CANDIDATE, code=CodeVersion(None, patches)),
    }
    max_seeds = study.file.max_seeds or max(MAX_SEEDS, len(study.seeds))
    changes = {
        **dict.fromkeys(UNUSED_KEYS),
        "title": f"The working tree against {against}",
        "seeds": _first_seeds(study, max_seeds),
        "max_seeds": max_seeds,
        "report_on": "dev",  # Choosing changes by their test scores would use up the test split.
        "table": TableStyle(),
    }
    return replace(
        study,
        name=f"{study.name}-gate",
        source=f"{study.source} (gate)",
        file=study.file.model_copy(update=changes),
        document={key: value for key, value in study.document.items() if key not in UNUSED_KEYS},
        arms=arms,
        gate=Gate(against, require, study.source),
    )


def _baseline(study: Study) -> Arm:
    if study.baseline is None:
        return study.variant("baseline", {})
    arm = study.arms[study.baseline]
    datasets = list(dict.fromkeys(other.dataset for other in study.arms.values()))
    if len(datasets) > 1:
        raise InputError(
            f"{study.source}: the baseline runs on {len(datasets)} data sets ({', '.join(datasets)}), and a gate "
            f"answers for one. Choose it, as in --set 'grid.{study.file.across}=[{datasets[0]}]'."
        )
    if arm.keys.ensemble:
        raise InputError(
            f"{study.source}: the baseline is an ensemble. Name an arm that trains: --set baseline=ARM."
        )
    if arm.space:
        raise InputError(
            f"{study.source}: the baseline is tuned, so the gate could run either the recipe as written or the tuned "
            "settings. Write the settings that you mean into a study without 'tune', and gate on that study."
        )
    return arm


def _first_seeds(study: Study, max_seeds: int) -> tuple[int, ...]:
    """The study's seeds, and more if those are too few for a first test."""
    if study.file.deterministic:
        return study.seeds
    unused = (seed for seed in range(FIRST_SEEDS) if seed not in study.seeds)
    return (*study.seeds, *unused)[: max(len(study.seeds), min(FIRST_SEEDS, max_seeds))]
