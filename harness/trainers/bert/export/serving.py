"""Predict with an exported folder.

MLflow copies this file into a registered model, so the file imports nothing from the harness.

The input is a list of texts, or a table or list of mappings with `text`, and `text_pair` for pairs. The output has
a `label` and its probability as `score`. For regression, the score is the predicted value.
"""

import json
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import torch

BATCH_SIZE = 32


class Predictor:
    """An exported model, loaded on the CPU by the library that the folder's `head.json` names."""

    def __init__(self, folder: str) -> None:
        self.head = json.loads(Path(folder, "head.json").read_bytes())
        self.model: Any
        if self.head["library"] == "transformers":
            from transformers import pipeline

            self.model = pipeline("text-classification", folder, device="cpu")
        else:
            from sentence_transformers import SentenceTransformer

            self.model = SentenceTransformer(folder, device="cpu")

    def scores(self, columns: list[list[str]]) -> np.ndarray:
        """Return a row for each example: the classes' probabilities, or the one predicted value.

        `columns` holds one list of texts, or two for pairs.
        """
        head = self.head
        rows = list(zip(*columns, strict=True))
        if head["library"] == "transformers":
            inputs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]
            found = self.model(inputs, truncation=True, top_k=None, batch_size=BATCH_SIZE)
            by_label = ({item["label"]: item["score"] for item in items} for items in found)
            return np.array([[scores[label] for label in head["labels"]] for scores in by_label])
        if "cosine" in head:
            first, second = map(self._encode, columns)
            cosine = torch.cosine_similarity(first, second)[:, None]
            slope, offset = head["cosine"]
            if head["regression"]:
                return (offset + slope * cosine.relu()).numpy()
            outputs = torch.nn.functional.pad(offset + slope * cosine, (1, 0))
        else:
            outputs = self._encode(rows if head["pairs"] else columns[0])
        if head["regression"]:
            return outputs.numpy()
        return outputs.softmax(1).numpy()

    def _encode(self, inputs: list[Any]) -> torch.Tensor:
        return self.model.encode(
            inputs, batch_size=BATCH_SIZE, convert_to_tensor=True, show_progress_bar=False
        )

    def predict(self, given: Any) -> pd.DataFrame:
        """Return a `label` and a `score` for a text, a list of texts, or each row of a table."""
        if isinstance(given, str):
            given = [given]
        table = pd.DataFrame(given)
        names = ["text", "text_pair"] if self.head["pairs"] else ["text"]
        if set(names) <= set(table):
            table = table[names]
        if table.shape[1] != len(names):
            raise ValueError(f"Give the columns {names}, not {list(table)}.")
        scores = self.scores([table[name].fillna("").astype(str).tolist() for name in table])
        return pd.DataFrame(
            {"label": np.array(self.head["labels"])[scores.argmax(1)], "score": scores.max(1)}
        )


class RegisteredModel(mlflow.pyfunc.PythonModel):  # type: ignore[misc]
    """A `Predictor` as a model that MLflow can register and serve."""

    # MLflow would otherwise accept only the one form of input that a type hint names.
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.predictor = Predictor(context.artifacts["model"])

    def predict(self, context: Any, model_input: Any, params: Any = None) -> pd.DataFrame:
        return self.predictor.predict(model_input)


mlflow.models.set_model(RegisteredModel())
