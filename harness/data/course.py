"""The files in which the course takes predictions."""

from collections.abc import Callable
from typing import NamedTuple


class Submission(NamedTuple):
    stem: str
    heading: str
    number: Callable[[float], float]
    """How a prediction is written."""

    def file(self, split: str) -> str:
        return f"{self.stem}-{split}-output.csv"


# As the course's grader expects them, its misspelling included.
SUBMISSIONS = {
    "sst": Submission("sst", "Predicted_Sentiment", int),
    "qqp": Submission("para", "Predicted_Is_Paraphrase", float),
    "sts": Submission("sts", "Predicted_Similiary", float),
}
