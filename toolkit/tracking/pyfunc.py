"""A logged CRNN. MLflow runs a copy of this file, beside a copy of the package samerun_crnn."""

import importlib
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Recogniser(PythonModel):
    def load_context(self, context: Any) -> None:
        self._lines = importlib.import_module("samerun_crnn.lines")
        self._reader = importlib.import_module("samerun_crnn.reader")
        self._design, self._network = self._reader.load_network(context.artifacts["weights"])

    # MLflow would take annotations here for the model's signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Take a column `image` of files' bytes. Return the columns `text` and `confidence`."""
        lines = []
        for number, data in enumerate(model_input["image"], 1):
            try:
                lines.append(self._design.prepare(self._lines.decode(bytes(data))))
            except self._lines.BadImage as error:
                message = f"Image {number} cannot be read: {error}."
                raise MlflowException.invalid_parameter_value(message) from None
        found = self._reader.read_lines(self._design, self._network, lines)
        return pd.DataFrame(found, columns=["text", "confidence"])


set_model(Recogniser())
