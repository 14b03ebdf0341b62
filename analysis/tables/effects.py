"""The table of each factor's main effect, and of the two-way interactions."""

from collections.abc import Iterator, Mapping

from analysis.comparisons import Comparison
from analysis.contrasts import UNPAIRED
from analysis.effects import MOST_INTERACTIONS, Effect
from analysis.findings import Findings
from analysis.frames import effects_frame
from analysis.labels import Naming
from analysis.tables.notes import grouped
from analysis.tables.styling import Styler
from analysis.tables.table import Table


def _is_removal(factor: str, level: str, labels: Naming) -> bool:
    """Whether the level switches an on/off factor off."""
    return labels.switch(factor) is not None and not labels.is_on(factor, level)


def _factors_text(effect: Effect, labels: Naming) -> str:
    """An effect's factors, such as "lr × without dropout"."""
    names = []
    for factor, level in zip(effect.factors, effect.levels, strict=True):
        prefix = "without " if _is_removal(factor, level, labels) else ""
        names.append(prefix + labels.factor(factor))
    return " × ".join(names)


def _levels_text(effect: Effect, labels: Naming) -> str:
    """The levels that an effect compares, such as "0.1 vs 0.01 × on vs off"."""
    return " × ".join(
        f"{labels.level(factor, level)} vs {labels.level(factor, versus)}"
        for factor, level, versus in zip(effect.factors, effect.levels, effect.versus, strict=True)
    )


def _is_of_switches(effect: Effect, labels: Naming) -> bool:
    """Whether all of an effect's factors are on/off, so that the levels go without saying."""
    return all(map(labels.switch, effect.factors))


def effect_label(effect: Effect, labels: Naming) -> str:
    """An effect's name in notes and figures."""
    if _is_of_switches(effect, labels):
        return _factors_text(effect, labels)
    return f"{_factors_text(effect, labels)} ({_levels_text(effect, labels)})"


def effects_table(findings: Findings, judged: Mapping[Effect, Comparison | None]) -> Table | None:
    """The table of `findings.effects` or of `findings.shown_effects`. The CSV file always holds the former.

    None if no effect can be estimated.
    """
    if not judged:
        return None
    styler, labels = Styler(findings), findings.labels
    effects = {effect: comparison for effect, comparison in judged.items() if comparison}
    shown = effects_frame(effects)
    stub = [styler.text_column("factor", "Factor", [_factors_text(effect, labels) for effect in effects])]
    if not all(_is_of_switches(effect, labels) for effect in effects):
        stub.append(
            styler.text_column("level", "Levels", [_levels_text(effect, labels) for effect in effects])
        )
    main_effects = sum(len(effect.factors) == 1 for effect in effects)
    has_interactions = main_effects < len(effects)
    return styler.table(
        effects_frame(findings.effects),
        stub,
        styler.with_verdicts(styler.difference_column(shown), shown, list(effects.values())),
        name="table-effects",
        title="Effects of the factors",
        caption=_caption(styler, has_interactions),
        incomplete=findings.is_incomplete,
        row_keys=[_row_key(effect, labels) for effect in effects],
        breaks=[main_effects] if has_interactions else [],
        notes=list(_notes(findings)),
        # Effects that are averaged over nothing only repeat the main table.
        printed=any(effect.settings > 1 for effect in effects),
    )


def _row_key(effect: Effect, labels: Naming) -> str:
    """An effect's name in `numbers.tex`."""
    parts = []
    for factor, level in zip(effect.factors, effect.levels, strict=True):
        name = labels.short[factor]
        if not labels.switch(factor):
            name += f" {level}"
        parts.append(f"without {name}" if _is_removal(factor, level, labels) else name)
    return " x ".join(parts)


def _caption(styler: Styler, has_interactions: bool) -> str:
    findings = styler.findings
    caption = f"Δ is the change in {findings.labels.in_sentence(findings.headline)} that a row brings"
    if styler.is_percent(findings.headline):
        caption += ", in percentage points"
    caption += ", averaged over the other factors"
    if findings.manifest.across:
        caption += " and the data sets"
    if not has_interactions:
        return f"{caption}. Verdicts are corrected for their number."
    return (
        f"{caption}. For a × b it is how much more both bring together than the sum of each alone. "
        "Verdicts are corrected within the main effects, and within the interactions."
    )


def _caveats(effect: Effect, comparison: Comparison | None) -> Iterator[str]:
    """What a reader must know about one effect."""
    if comparison is None:
        yield "Cannot be estimated, since the grid lacks the arms for it"
        return
    if comparison.reason:
        yield f"No verdict, because {comparison.reason}"
    if comparison.doubt and comparison.doubt != comparison.reason:
        yield f"In doubt, because {comparison.doubt}"
    if effect.settings < effect.possible:
        yield f"Averaged over only {effect.settings} of {effect.possible:,} settings of the rest"
    main = comparison.main
    if main and main.test and main.test.is_on_ranks:
        yield "By ranks alone, since too many runs were lost for an interval"
    elif main and main.test and main.seeds_only == UNPAIRED:
        yield f"By {comparison.contrast.estimator.unpaired_test}"
    elif main and comparison.leaves_out_runs:
        yield f"On the {main.seeds} seed(s) that it could be tested on"


def _notes(findings: Findings) -> Iterator[str]:
    caveats = [
        (caveat, effect_label(effect, findings.labels))
        for effect, comparison in findings.shown_effects.items()
        for caveat in _caveats(effect, comparison)
    ]
    yield from (f"{text}: {names}." for text, names in grouped(caveats))
    if findings.grid.too_many_interactions:
        yield f"Interactions are left out, since there are over {MOST_INTERACTIONS}."
