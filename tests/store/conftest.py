import pytest

from gateway.store import database, store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "gateway.db"


@pytest.fixture(autouse=True)
def _brisk_store(monkeypatch):
    monkeypatch.setattr(store, "WRITE_SECONDS", 0.05)
    monkeypatch.setattr(database, "RETRY_SECONDS", 0.05)
