"""What a process without this one's variables and files needs, to reach the same store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from .store import Store, local_folder

_REGISTRY = "MLFLOW_REGISTRY_URI"
_OF_ONE_RUN = ("MLFLOW_RUN_ID", "MLFLOW_RUN_CONTEXT")
_OF_FILES = ("_BUNDLE", "_CA", "CERT", "_CREDENTIALS", "_FILE", "KEY", "_PATH")  # names end so
_OF_THE_NETWORK = (
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
# The starts of their names, by a URI's scheme. Credentials go only where they are needed.
_OF_SERVICES = {
    "s3": ("AWS_",),
    "gs": ("GOOGLE_",),
    "wasbs": ("AZURE_",),
    "abfss": ("AZURE_",),
    "databricks": ("DATABRICKS_",),
    "databricks-uc": ("DATABRICKS_",),
    "postgresql": ("PG",),
}


@dataclass(frozen=True)
class Access:
    variables: dict[str, str]
    folders: list[Path]  # that are written
    files: list[Path]  # that variables name, such as certificates
    needs_network: bool


def access_to(store: Store, artifact_uris: Sequence[str]) -> Access:
    registry = Store.at(uri, Path.cwd()) if (uri := os.environ.get(_REGISTRY)) else None
    stores = [store, *filter(None, [registry])]
    places = {one.uri: one.file.parent if one.file else local_folder(one.uri) for one in stores}
    places |= {uri: local_folder(uri) for uri in artifact_uris}
    schemes = [(urlparse(u).scheme or u).partition("+")[0] for u in places if not places[u]]
    starts = ("MLFLOW_", *(start for scheme in schemes for start in _OF_SERVICES.get(scheme, ())))
    variables = {
        name: text
        for name, text in os.environ.items()
        if (name.startswith(starts) and name not in _OF_ONE_RUN)
        or (schemes and name in _OF_THE_NETWORK)
    }
    paths = {name: text for name, text in variables.items() if name.endswith(_OF_FILES)}
    files = {name: Path(text).absolute() for name, text in paths.items() if os.path.isfile(text)}
    variables |= {name: str(path) for name, path in files.items()}
    variables["MLFLOW_TRACKING_URI"] = store.uri
    if registry:
        variables[_REGISTRY] = registry.uri
    folders = list(filter(None, places.values()))
    return Access(variables, folders, list(files.values()), needs_network=bool(schemes))
