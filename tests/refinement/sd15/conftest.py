"""Fixtures for the sd15 tests."""

import pytest


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """Return a directory of tiny components. Skip the test if the sd15 extra is not installed."""
    for library in ("transformers", "peft"):
        pytest.importorskip(library)
    from tests.support.tiny_sd15 import save_tiny_components

    return save_tiny_components(tmp_path_factory.mktemp("sd15"))
