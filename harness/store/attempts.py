"""The history of a gate: what each attempt changed, and what the answer was. No large library is imported here."""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from harness.files import digest, matches, write_text

GATES = "gates"
Answer = Literal["pass", "fail", "undecided", "error"]
EXIT_CODES: dict[Answer, int] = {"pass": 0, "error": 1, "fail": 3, "undecided": 4}


@dataclass(frozen=True)
class GateAttempt:
    """One change, with the gate's answer. `harness gate --json` prints these fields, and the manual explains them."""

    answer: Answer
    reason: str
    next_step: str
    study: str
    require: str
    margin: float | None
    against: str
    against_commit: str
    change: str = ""
    changed_files: list[str] = field(default_factory=list)
    metric: str = ""
    direction: str = ""
    reference: float | None = None
    candidate: float | None = None
    difference: float | None = None
    interval: list[float] | None = None
    confidence: float | None = None
    seeds: list[int] = field(default_factory=list)
    fresh_seeds: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    id: str = ""
    """Identifies the two versions of the code and the question asked about them. Empty if the change never ran."""
    number: int | None = None
    time: float | None = None

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.answer]

    @property
    def difference_text(self) -> str:
        """The difference with its interval, such as `-0.0123 [-0.0200, -0.0046]`. Empty without a difference."""
        if self.difference is None:
            return ""
        if self.interval is None:
            return f"{self.difference:+z.3g}"
        low, high = self.interval
        # Three digits of the largest number set the decimals of all three numbers.
        exponent = int(f"{max(abs(low), abs(high)):e}".partition("e")[2])
        spec = f"+z.{max(2 - exponent, 0)}f" if abs(exponent) < 9 else "+z.2e"
        return f"{self.difference:{spec}} [{low:{spec}}, {high:{spec}}]"

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def _folder(store: Path, source: str, profile: str) -> Path:
    return store / GATES / digest(source, profile)


def read_attempts(store: Path, source: str, profile: str) -> list[GateAttempt]:
    """The attempts of the gate whose manifest has this source and profile, the first attempt first."""
    files = matches(_folder(store, source, profile), "*.json")
    return sorted(
        (GateAttempt(**json.loads(path.read_bytes())) for path in files), key=lambda item: item.number or 0
    )


def add_attempt(store: Path, source: str, profile: str, attempt: GateAttempt) -> GateAttempt:
    """Store an attempt, and return it with its number and time.

    An attempt with the `id` of an earlier attempt replaces that attempt, and keeps the earlier number and time.
    """
    earlier = read_attempts(store, source, profile)
    same = next((other for other in earlier if other.id == attempt.id), None)
    if same:
        attempt = replace(attempt, number=same.number, time=same.time)
    else:
        last_number = max((other.number or 0 for other in earlier), default=0)
        attempt = replace(attempt, number=last_number + 1, time=time.time())
    write_text(_folder(store, source, profile) / f"{attempt.id}.json", json.dumps(attempt.as_json()))
    return attempt
