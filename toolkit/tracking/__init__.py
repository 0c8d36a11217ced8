"""The only code that imports MLflow."""

import os

# MLflow reads these at import. Servers that we start inherit them.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""  # a catalogue that it would fetch
