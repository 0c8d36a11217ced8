"""How MLflow's UI opens on our runs. It reads these tags, but does not document them."""

import json
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from ..core.records import FINDING_TAG
from .store import Store

_VIEW = "samerun"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
_FINDING = f"tags.`{FINDING_TAG}`"
_PIXELS = {"attributes.`Run Name`": 380, "runDateAndNestInfo": 150, "duration": 90, _FINDING: 1200}
_STATE = {"selectedColumns": [_FINDING], "columnOrder": list(_PIXELS), "columnWidths": _PIXELS}
_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # and not the pages for GenAI
    _VIEW_TAG: json.dumps({"name": _VIEW, "createdAt": 0, "state": json.dumps(_STATE)}),
}


def lay_out(client: MlflowClient, experiment: Experiment) -> None:
    """Give the experiment a saved view with what each run found. A user's own choices stay."""
    for key in _TAGS.keys() - experiment.tags.keys():
        with suppress(MlflowException):  # it is only for looks, and runs race
            client.set_experiment_tag(experiment.experiment_id, key, _TAGS[key])


def opening_link(store: Store, port: int) -> str:
    """Return the runs table of the experiment that has the newest run."""
    client = store.connect()
    with store.reporting_failure():
        experiments = {found.experiment_id: found for found in client.search_experiments()}
        newest = client.search_runs(list(experiments), max_results=1)
    home = newest[0].info.experiment_id if newest else "0"
    has_view = bool(newest) and _VIEW_TAG in experiments[home].tags
    return store.link(home, port=port) + (f"&viewStateShareKey={_VIEW}" if has_view else "")
