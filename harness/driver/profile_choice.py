"""Choose the profile that a study runs with."""

from dataclasses import dataclass
from pathlib import Path

from harness.data.source import find_data_folder
from harness.files import digest, write_text
from harness.hardware import Hardware
from harness.options import Options
from harness.spec.profiles import Profile, load_profile
from harness.spec.study import Study
from harness.trainers.capabilities import AutoProfile
from harness.trainers.registry import trainer_class


@dataclass(frozen=True)
class ProfileChoice:
    """The profile that a study runs with, and why."""

    given: str
    """What `--profile` takes to get it again."""
    profile: Profile
    data: Path | None
    why: str
    marker: Path | None
    """While this file exists the study is unfinished, and `auto` keeps the choice that it made."""

    @property
    def name(self) -> str:
        return Path(self.given).stem

    def announcement(self) -> str:
        others = "|".join(name for name in ("full", "quick", "demo", "smoke") if name != self.name)
        about = f" ({self.profile.about})" if self.profile.about else ""
        return f"Profile {self.name}{about}, because {self.why}. For another: --profile {others}"

    def remember(self) -> None:
        if self.marker:
            write_text(self.marker, self.given)

    def forget(self) -> None:
        if self.marker:
            self.marker.unlink(missing_ok=True)


def choose_profile(study: Study, options: Options, hardware: Hardware) -> ProfileChoice:
    """The profile that the flag or the study names. For `auto`, the trainer chooses by the hardware and the data."""
    trainer = trainer_class(study.trainer_kind)
    scales = issubclass(trainer, AutoProfile)
    data = None
    if options.data or (scales and trainer.uses_catalog(study)):
        data = find_data_folder(options.data)
    given = options.profile or study.file.profile
    if given != "auto":
        return ProfileChoice(given, load_profile(given), data, _why_named(study, options), marker=None)
    marker = options.store / "cache" / "unfinished" / digest(study.name, study.file.title, data is None)
    if marker.exists():
        given, why = marker.read_text(), "this unfinished study began with it"
    elif scales:
        given, why = trainer.auto_profile(study, data, hardware)
    else:
        given, why = "full", "the study has a trainer of its own"
    return ProfileChoice(given, load_profile(given), data, why, marker)


def _why_named(study: Study, options: Options) -> str:
    if options.profile:
        return "you asked for it"
    return "the study names it" if "profile" in study.file.model_fields_set else "that is the default"


def possible_profiles(study: Study, options: Options) -> tuple[str | None, ...]:
    """The values of `--profile` that a command may amount to, on any machine that has the data."""
    trainer = trainer_class(study.trainer_kind)
    if (options.profile or study.file.profile) == "auto" and issubclass(trainer, AutoProfile):
        return trainer.auto_profiles
    return (options.profile,)
