"""The tests run on `FOREBAY_TEST_DEVICE`, or else the host. Those in `gpu/` need PyTorch and CuPy."""

import os
from pathlib import Path

import forebay
import pytest


@pytest.fixture
def device():
    return forebay.Device(os.environ.get("FOREBAY_TEST_DEVICE", "host"))


@pytest.fixture
def host():
    return forebay.Device("host")


@pytest.fixture
def blocks():
    """The manual's code blocks."""
    assert "FOREBAY_BLOCKS" in os.environ, "run: export FOREBAY_BLOCKS=$(.ci/blocks)"
    return Path(os.environ["FOREBAY_BLOCKS"])
