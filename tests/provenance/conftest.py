from functools import cache

import pytest

from toolkit.provenance import machine, sources

_OWN_TREE, _HARDWARE = cache(sources.own_tree), cache(machine.describe_hardware)


@pytest.fixture(autouse=True)
def _described_once(monkeypatch):
    """These are most of the time that a capture takes, and no test here changes them."""
    monkeypatch.setattr(sources, "own_tree", _OWN_TREE)
    monkeypatch.setattr(machine, "describe_hardware", _HARDWARE)
