"""Enter named arms in Optuna, beside the searches."""

import optuna
from optuna.trial import TrialState


class ArmTrials:
    """Arms x seeds are enumerated, not sampled, so each enters Optuna whole, once it has ended."""

    def __init__(self, storage: optuna.storages.RDBStorage, name: str) -> None:
        self.study = optuna.create_study(
            storage=storage, study_name=f"{name}/arms", direction="maximize", load_if_exists=True
        )
        self.known = {
            (trial.user_attrs.get("trial"), trial.value) for trial in self.study.get_trials(deepcopy=False)
        }

    def enter(self, tag: str, arm: str, seed: int, score: float | None) -> None:
        if (tag, score) not in self.known:
            self.known.add((tag, score))
            state = TrialState.FAIL if score is None else TrialState.COMPLETE
            attributes = {"trial": tag, "arm": arm, "seed": seed}
            self.study.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=attributes))
