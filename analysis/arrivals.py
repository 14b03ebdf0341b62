"""Tell whether the change that a contrast measures reached the script, going by what the script's parser took."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from analysis.arms import ArmResults
from analysis.contrasts import Terms
from harness.records import Arrival
from harness.spec.overrides import flatten, varied_keys
from harness.wording import first_few

Settings = dict[str, Any]


class Delivery(NamedTuple):
    """What is wrong with how a change reached the script. Each part is a reason in words, or empty."""

    failure: str = ""
    """The change is known not to have arrived, so there is no verdict."""
    doubt: str = ""
    """The change may not have arrived, so a lack of difference proves nothing."""


def delivery_of(terms: Terms) -> Delivery:
    """Check that the sides of a contrast still differ in the settings that the script really ran with."""
    arms = [arm for _, arm in terms]
    if not any(result.arrivals for arm in arms for result in arm.results) or _cancels(terms, _recipe):
        return Delivery()
    varied = varied_keys(map(_recipe, arms))
    mixed = [key for key in varied if any(_is_spelt_two_ways(arm, key) for arm in arms)]
    if mixed:
        return Delivery(
            failure=f"some runs are from an earlier release, which spelt {first_few(mixed)} in a way that the "
            "script does not read. Run the study with --retrain"
        )
    if _cancels(terms, _as_parsed):
        taken = [f"{key}={json.dumps(_as_parsed(arms[0]).get(key))}" for key in varied]
        return Delivery(
            failure=f"the script took {first_few(taken)} on both sides, since that is its default"
        )

    left_out = _keys_that_were("left out", arms, varied)
    ignored = _keys_that_were("ignored", arms, varied)
    unsure = {*left_out, *ignored}

    def known_settings(arm: ArmResults) -> Settings:
        return {key: value for key, value in _as_parsed(arm).items() if key not in unsure}

    if not _cancels(terms, known_settings):
        return Delivery()
    if left_out:
        return Delivery(
            doubt=f"{first_few(left_out)} was left out of the command line, so the script's default applied, "
            "which could not be seen. Give a value for off, or spell it under 'args'"
        )
    return Delivery(
        doubt=f"the script's parser passed over {first_few(ignored)}, so its default may have applied"
    )


def _recipe(arm: ArmResults) -> Settings:
    """An arm's settings without the tuned ones, which may differ between arms that are otherwise the same."""
    tuned = tuple(f"{key}." for key in arm.info.tuning.space) if arm.info.tuning else ()
    return {key: value for key, value in flatten(arm.info.recipe).items() if not f"{key}.".startswith(tuned)}


def _arrivals(arm: ArmResults, key: str) -> list[Arrival | None]:
    """How a setting reached the script in each of an arm's runs. None for a run that did not record that."""
    return [result.arrivals.get(key) for result in arm.results]


def _as_parsed(arm: ArmResults) -> Settings:
    """The recipe, with each `null` replaced by the script's default where every run showed the same default."""
    settings = _recipe(arm)
    for key in [key for key, value in settings.items() if value is None]:
        first, *others = _arrivals(arm, key) or [None]
        if first and first.how == "parsed" and all(other == first for other in others):
            settings[key] = first.value
    return settings


def _keys_that_were(how: str, arms: Sequence[ArmResults], keys: Sequence[str]) -> list[str]:
    """The settings among `keys` that reached the script in the way `how`, such as "ignored", in any run of `arms`."""
    return [
        key
        for key in keys
        if any(arrival and arrival.how == how for arm in arms for arrival in _arrivals(arm, key))
    ]


def _is_spelt_two_ways(arm: ArmResults, key: str) -> bool:
    """Whether the arm's runs passed this setting to the script in different spellings."""
    spellings = {arrival.respelt if arrival else None for arrival in _arrivals(arm, key)}
    return len(spellings) > 1


def _comparable(value: Any) -> Any:
    """A whole number as a float where that is exact, so that 1 and 1.0 are the same setting."""
    if isinstance(value, int) and abs(value) < 2**53:
        return float(value)
    return value


def _cancels(terms: Terms, settings_of: Callable[[ArmResults], Settings]) -> bool:
    """Whether both sides of the contrast have the same settings, so that the weights of equal arms sum to 0."""
    weights = defaultdict(list)
    for weight, arm in terms:
        settings = {key: _comparable(value) for key, value in settings_of(arm).items() if value is not None}
        weights[json.dumps(settings, sort_keys=True)].append(weight)
    return all(abs(math.fsum(group)) < 1e-9 for group in weights.values())
