"""Stores tables twice: as CSV, and in the form that MLflow's UI and `load_table` read."""

import csv
import io
import json
from collections.abc import Mapping, Sequence

from ..core.result_file import plain

Rows = Sequence[Mapping[str, object]]  # all with the same keys

_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def table_files(tables: Mapping[str, Rows]) -> dict[str, str]:
    """Return each artifact's text by its path. A table without rows has none."""
    files = {}
    for name, rows in tables.items():
        if rows:
            columns, data = list(rows[0]), [list(row.values()) for row in rows]
            files[f"tables/{name}.json"] = json.dumps({"columns": columns, "data": plain(data)})
            text = io.StringIO()
            csv.writer(text).writerows([columns, *(map(_inert, row) for row in data)])
            files[f"{name}.csv"] = text.getvalue()
    return files


def table_tags(tables: Mapping[str, Rows]) -> dict[str, str]:
    """Return what `mlflow.log_table` would set, which cannot wait on disk for a store."""
    entries = [{"path": f"tables/{name}.json", "type": "table"} for name in tables if tables[name]]
    return {"mlflow.loggedArtifacts": json.dumps(entries)} if entries else {}


def _inert(cell: object) -> object:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_SIGNS) else cell
