"""A logged model. MLflow runs a copy of this file, beside a copy of the package that it names."""

import importlib
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Served(PythonModel):
    def load_context(self, context: Any) -> None:
        serving = importlib.import_module(f"{context.model_config['package']}.serving")
        self._predict = serving.load(context.artifacts["weights"])

    # MLflow would take annotations here for the model's signature.
    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        try:
            return self._predict(model_input)
        except ValueError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(Served())
