"""The only code that imports MLflow."""

import logging
import os

# Set before MLflow is imported. Servers that we start inherit them.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""  # a catalogue that it would fetch
_found = dict(os.environ)
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # standard output is for --json
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")  # its own 7 take four minutes
# Those that a user's script is not to inherit.
OWN_VARIABLES = frozenset(name for name, value in os.environ.items() if _found.get(name) != value)

# MLflow prints the traceback of a database's error before it raises it, and we report that.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda entry: not entry.exc_info)
