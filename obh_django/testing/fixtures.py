"""Opt in with `pytest_plugins = ["obh_django.testing.fixtures"]` in conftest.py."""

from collections.abc import Iterator

import pytest

from obh_django.testing import OBH


@pytest.fixture
def obh(db: None) -> Iterator[OBH]:
    """A stand-in OBH, with the app pointed at it for the length of the test."""
    with OBH() as kit:
        yield kit
