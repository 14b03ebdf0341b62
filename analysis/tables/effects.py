"""The table of each factor's main effect, and of the two-way interactions."""

from collections.abc import Iterator

from analysis.contrasts import UNPAIRED
from analysis.effects import MOST_INTERACTIONS, Effect
from analysis.findings import Findings
from analysis.frames import effects_frame
from analysis.labels import Naming
from analysis.tables.notes import grouped
from analysis.tables.styling import Styler
from analysis.tables.table import Cell, Table


def effect_names(effect: Effect, labels: Naming) -> tuple[str, str]:
    """Its factors, and the levels that it compares. The second is empty where all are on/off."""
    changes = [
        f"{labels.level(factor, level)} vs {labels.level(factor, versus)}"
        for factor, level, versus in zip(effect.factors, effect.levels, effect.versus, strict=True)
    ]
    plain = all(map(labels.switch, effect.factors))
    return " × ".join(map(labels.factor, effect.factors)), "" if plain else " × ".join(changes)


def effect_label(effect: Effect, labels: Naming) -> str:
    factors, levels = effect_names(effect, labels)
    return f"{factors} ({levels})" if levels else factors


def effects_table(findings: Findings) -> Table | None:
    if not findings.effects:
        return None
    styler, labels, data = Styler(findings), findings.labels, effects_frame(findings)
    effects = {effect: c for effect, c in findings.effects.items() if c}
    shown = data[[c is not None for c in findings.effects.values()]]
    factors, levels = zip(*(effect_names(effect, labels) for effect in effects), strict=True)
    stub = [(styler.column("factor", "Factor", numeric=False), [Cell(text=text) for text in factors])]
    if any(levels):
        texts = (
            text or " × ".join(["on vs off"] * len(e.factors))
            for e, text in zip(effects, levels, strict=True)
        )
        stub.append((styler.column("level", "Levels", numeric=False), [Cell(text=text) for text in texts]))
    mains = sum(len(effect.factors) == 1 for effect in effects)
    return styler.table(
        data,
        stub,
        styler.with_verdicts(styler.difference_column(shown), shown, list(effects.values())),
        name="table-effects",
        title="Effects of the factors",
        caption=_caption(styler, mains < len(effects)),
        incomplete=any(len(arm.runs) < arm.planned for arm in findings.arms),
        row_keys=[_key(effect, labels) for effect in effects],
        breaks=[mains] if mains < len(effects) else [],
        notes=list(_notes(findings)),
        # Otherwise it only repeats the main table.
        printed=any(effect.settings > 1 for effect in effects),
    )


def _key(effect: Effect, labels: Naming) -> str:
    pairs = zip(effect.factors, effect.levels, strict=True)
    return " x ".join(labels.short[f] + ("" if labels.switch(f) else f" {level}") for f, level in pairs)


def _caption(styler: Styler, with_interactions: bool) -> str:
    findings = styler.findings
    score = findings.labels.in_sentence(findings.headline)
    points = ", in percentage points" if styler.is_percent(findings.headline) else ""
    others = "the other factors and the data sets" if findings.manifest.across else "the other factors"
    caption = f"Δ is the change in {score} that a factor brings{points}, averaged over {others}."
    if not with_interactions:
        return f"{caption} Verdicts are corrected for their number."
    return (
        f"{caption} For a × b it is how much more both bring together than the sum of each alone. "
        "Verdicts are corrected within the main effects, and within the interactions."
    )


def _notes(findings: Findings) -> Iterator[str]:
    found = []
    for effect, c in findings.effects.items():
        name = effect_label(effect, findings.labels)
        if c is None:
            found.append(("Cannot be estimated, since the grid lacks the arms for it", name))
            continue
        found.append((c.reason and f"No verdict, because {c.reason}", name))
        if c.doubt and c.doubt != c.reason:
            found.append((f"In doubt, because {c.doubt}", name))
        if effect.settings < effect.possible:
            found.append(
                (f"Averaged over only {effect.settings} of {effect.possible:,} settings of the rest", name)
            )
        if c.main and c.main.test and c.main.seeds_only == UNPAIRED:
            found.append(("By Welch's test", name))
        elif c.main and 0 < len(c.main.by_repeat) < c.contrast.most_runs:
            found.append((f"On the {len(c.main.by_repeat)} seed(s) that it could be tested on", name))
    yield from (f"{text}: {names}." for text, names in grouped(found))
    if findings.grid.too_many_interactions:
        yield f"Interactions are left out, since there are over {MOST_INTERACTIONS}."
