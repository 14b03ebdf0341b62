"""Choose the profile and the data source that a study runs with."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.data.datasets import hub_serves_data
from harness.data.source import DataSource, find_data_folder
from harness.driver.options import Options
from harness.files import digest, write_text
from harness.spec.profiles import Profile, load_profile
from harness.spec.study import Study
from harness.training.hardware import Hardware

_hub_serves_data = cache(hub_serves_data)


@dataclass(frozen=True)
class Scale:
    choice: str
    """What `--profile` takes to get it again."""
    profile: Profile
    source: DataSource
    why: str
    marker: Path | None
    """While this file exists the study is unfinished, and `auto` keeps the choice that it made."""

    @property
    def name(self) -> str:
        return Path(self.choice).stem

    def announcement(self) -> str:
        others = "|".join(name for name in ("full", "quick", "demo", "smoke") if name != self.name)
        about = f" ({self.profile.about})" if self.profile.about else ""
        return f"Profile {self.name}{about}, because {self.why}. For another: --profile {others}"

    def remember(self) -> None:
        if self.marker:
            write_text(self.marker, self.choice)

    def forget(self) -> None:
        if self.marker:
            self.marker.unlink(missing_ok=True)


def choose_scale(study: Study, options: Options, hardware: Hardware) -> Scale:
    recipes = study.recipes()
    catalog = any(task.dataset or task.extra for recipe in recipes for task in recipe.active_tasks().values())
    folder = find_data_folder(options.data) if catalog or options.data else None
    choice, marker = options.profile or study.file.profile, None
    named = "profile" in study.file.model_fields_set
    why = "you asked for it" if options.profile else "the study names it" if named else "that is the default"
    if choice == "auto":
        marker = options.store / "cache" / "unfinished" / digest(study.name, study.file.title, folder is None)
        if marker.exists():
            choice, why = marker.read_text(), "this unfinished study began with it"
        elif catalog and folder is None and not _hub_serves_data():
            choice, why = "demo", "no data folder was given (--data DIR) and the Hub does not serve the data"
        elif hardware.gpus or not recipes:
            choice, why = "full", "there is a GPU" if recipes else "the study has a trainer of its own"
        else:
            choice, why = "quick", "there is no GPU"
    profile = load_profile(choice)
    return Scale(choice, profile, DataSource(folder, profile.synthetic), why, marker)
