"""Fixtures for the lookbook tests."""

import pytest

from tests.support import fake_lookbook


@pytest.fixture
def catalogue_directory(tmp_path):
    return fake_lookbook.create_catalogue_directory(tmp_path / "catalogue")


@pytest.fixture
def executor(monkeypatch):
    """Install the fake task functions and an inline executor, and return the executor."""
    fake_lookbook.install_fake_tasks(monkeypatch.setattr)
    return fake_lookbook.install_inline_executor(monkeypatch.setattr)
