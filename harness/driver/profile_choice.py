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
    """The value of `--profile` that chooses this profile: a name or a file."""
    profile: Profile
    data: Path | None
    """The folder of the catalog's data. None if the study needs no such folder, or none was found."""
    why: str
    """The reason for the choice, as a clause to follow "because"."""
    marker: Path | None
    """The file that keeps the choice of `auto` while the study is unfinished. None if the profile was named."""
    is_relevant: bool = True
    """False for `full` on a user's own code, where nothing is scaled. Output then leaves the profile out."""

    @property
    def name(self) -> str:
        return Path(self.given).stem

    def announcement(self) -> str:
        """The line that tells the user which profile runs, why, and how to choose another."""
        others = "|".join(name for name in ("full", "quick", "demo", "smoke") if name != self.name)
        about = f" ({self.profile.about})" if self.profile.about else ""
        return f"Profile {self.name}{about}, because {self.why}. For another: --profile {others}"

    def remember(self) -> None:
        """Make `auto` choose the same profile when the study resumes, even on other hardware."""
        if self.marker:
            write_text(self.marker, self.given)

    def forget(self) -> None:
        """Let `auto` choose afresh next time. Call this when the study has finished."""
        if self.marker:
            self.marker.unlink(missing_ok=True)


def choose_profile(study: Study, options: Options, hardware: Hardware) -> ProfileChoice:
    """The profile that the flag or the study names. For `auto`, the trainer chooses by the hardware and the data."""
    trainer = trainer_class(study.trainer_kind)
    trainer_chooses = issubclass(trainer, AutoProfile)
    data = None
    if options.data or (trainer_chooses and trainer.uses_catalog(study)):
        data = find_data_folder(options.data)
    given = options.profile or study.file.profile
    if given != "auto":
        is_relevant = trainer_chooses or given != "full"
        return ProfileChoice(given, load_profile(given), data, _why_named(study, options), None, is_relevant)
    marker = options.store / "cache" / "unfinished" / digest(study.name, study.file.title, data is None)
    if marker.exists():
        given, why = marker.read_text(), "this unfinished study began with it"
    elif trainer_chooses:
        given, why = trainer.auto_profile(study, data, hardware)
    else:
        given, why = "full", "the study has a trainer of its own"
    return ProfileChoice(given, load_profile(given), data, why, marker, is_relevant=trainer_chooses)


def _why_named(study: Study, options: Options) -> str:
    """The `ProfileChoice.why` of any profile but `auto`."""
    if options.profile:
        return "you asked for it"
    if "profile" in study.file.model_fields_set:
        return "the study names it"
    return "that is the default"


def possible_profiles(study: Study, options: Options) -> tuple[str | None, ...]:
    """Every value of `Options.profile` that a study could run with, on any machine that has the data.

    There are several only for `auto`. As in `Options`, None stands for the study's own profile.
    """
    trainer = trainer_class(study.trainer_kind)
    if (options.profile or study.file.profile) == "auto" and issubclass(trainer, AutoProfile):
        return trainer.auto_profiles
    return (options.profile,)
