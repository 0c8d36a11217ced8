"""Lists a store's runs, newest first."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..core.errors import InputError, suggest
from ..core.records import FINDING_TAG, RECIPE_TAG
from .store import Store

SHORT_ID = 8  # characters: among 1,000 runs, two share them in one store of 8,000
_PAGE = 200  # runs come with all their entries, and most searches need only the first few
_MAX_PATTERN = 200
# How MLflow's filters name each field that can be searched.
_KEYS = {
    "name": "attributes.run_name",
    "status": "attributes.status",
    "recipe": f"tags.`{RECIPE_TAG}`",
}


@dataclass(frozen=True)
class ListedRun:
    """The fields are the keys of `samerun runs --json`."""

    run_id: str
    name: str
    recipe: str | None  # None if samerun did not make it
    status: str
    started: datetime
    finding: str | None
    experiment: str
    parent_run_id: str | None
    deleted: bool

    @property
    def local_time(self) -> str:
        return f"{self.started.astimezone():%Y-%m-%d %H:%M}"


def pages(search: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    """Yield all that one of MLflow's searches finds, and fetch each page only when it is needed."""
    yield from (page := search(**arguments))
    while page.token:
        yield from (page := search(**arguments, page_token=page.token))


class RunListing:
    """The runs of one experiment, or of all. It never creates a store."""

    def __init__(self, store: Store, experiment: str | None = None) -> None:
        from mlflow.entities import ViewType

        store.require_existing()
        self._store, self._client = store, store.connect()
        with store.reporting_failure():
            found = list(pages(self._client.search_experiments, view_type=ViewType.ALL))
        self._experiments = {e.experiment_id: e for e in found if experiment in (None, e.name)}
        if experiment is not None and not self._experiments:
            hint = suggest(experiment, (e.name for e in found))
            raise InputError(f"The store {store} has no experiment {experiment!r}.{hint}")

    def having(self, wanted: Mapping[str, str], deleted: bool = False) -> Iterator[ListedRun]:
        """Yield the runs whose `name`, `status` and `recipe` are exactly as wanted."""
        query = " AND ".join(f"{_KEYS[key]} LIKE '{_pattern(t)}'" for key, t in wanted.items())
        for run in self._search(query, deleted):
            if all(getattr(run, key) == text for key, text in wanted.items()):
                yield run

    def starting(self, start: str) -> Iterator[ListedRun]:
        """Yield the runs whose id starts so, deleted ones too."""
        query = f"attributes.run_id LIKE '{_pattern(start)}%'"
        for deleted in (False, True):
            yield from (run for run in self._search(query, deleted) if run.run_id.startswith(start))

    def _search(self, query: str, deleted: bool) -> Iterator[ListedRun]:
        from mlflow.entities import ViewType

        seen = set()  # a run that starts meanwhile shifts the pages
        with self._store.reporting_failure():
            for run in pages(
                self._client.search_runs,
                experiment_ids=list(self._experiments),
                filter_string=query,
                run_view_type=ViewType.ALL if deleted else ViewType.ACTIVE_ONLY,
                max_results=_PAGE,
                order_by=["attributes.start_time DESC"],
            ):
                if run.info.run_id not in seen and (listed := self._listed(run)).deleted == deleted:
                    seen.add(listed.run_id)
                    yield listed

    def _listed(self, run: Any) -> ListedRun:
        info, tags = run.info, run.data.tags
        experiment = self._experiments[info.experiment_id]
        return ListedRun(
            info.run_id,
            info.run_name or "",
            tags.get(RECIPE_TAG),
            info.status,
            datetime.fromtimestamp((info.start_time or 0) // 1000, UTC),
            tags.get(FINDING_TAG),
            experiment.name,
            tags.get("mlflow.parentRunId"),
            deleted="deleted" in (info.lifecycle_stage, experiment.lifecycle_stage),
        )


def _pattern(text: str) -> str:
    """Return a LIKE pattern of letters, digits and wildcards that the text fits, as others may.

    MLflow's filters have no escapes, so a user's text cannot go into one.
    """
    pattern = re.sub(r"[^A-Za-z0-9\U00010000-\U0010ffff]", "_", text[:_MAX_PATTERN])
    pattern = re.sub(r"[^A-Za-z0-9_]+", "%", pattern)  # one character or two, by the database
    return f"{pattern}%" if len(text) > _MAX_PATTERN else pattern
