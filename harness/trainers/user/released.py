"""Find the results of a user's code that were stored by earlier releases, which kept no evidence.

The keys of those releases also held the settings for reading a result, so the present keys do not find such
results. The store's migration lists them once.
"""

from contextlib import suppress

from harness.store.migration import released_results
from harness.trainers.base import Workspace
from harness.trainers.registry import parse_trial
from harness.trainers.user.trial import UserTrial


def released_keys(trial: UserTrial, workspace: Workspace) -> dict[str, bool]:
    """The keys of a trial's results that have no evidence, the newest first.

    Returns:
        By key, whether that result would have had `trial.first_key` if read as the trial reads it.
    """
    ledger = workspace.ledger
    if released_results not in workspace.shared:
        workspace.shared[released_results] = released_results(ledger)
    reading = {name: getattr(trial, name) for name in trial.reading_fields}
    found = {}
    for key in workspace.shared[released_results].get(trial.training_key, ()):
        # The result may have been discarded or trained again since the list was made.
        if ledger.has_result(key) and not ledger.evidence(key).exists():
            with suppress(OSError, ValueError):
                stored = parse_trial(ledger.trial(key))
                found[key] = stored.model_copy(update=reading).first_key == trial.first_key
    return found
