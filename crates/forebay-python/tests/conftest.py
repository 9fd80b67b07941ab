"""The tests run on `FOREBAY_TEST_DEVICE`, or else the host. Those in `gpu/` need PyTorch and CuPy."""

import os

import forebay
import pytest


@pytest.fixture
def device():
    return forebay.Device(os.environ.get("FOREBAY_TEST_DEVICE", "host"))


@pytest.fixture
def host():
    return forebay.Device("host")
