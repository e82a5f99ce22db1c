"""Settings and fixtures for every suite."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from nmsref import backends

os.environ["YOLO_OFFLINE"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help="a backend that must pass; default: all that can run here")
    parser.addoption("--data", type=Path, default=os.environ.get("NMSREF_DATA"), help="see docs/development.md")
    parser.addoption("--examples", type=int, default=120, help="examples per property")
    parser.addoption("--max-boxes", type=int, default=10**9, help="skip larger inputs, for backends that are emulated")


def pytest_configure(config):
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        sys.setswitchinterval(1e-5)  # Simulated threads then meet at barriers sooner, and in more orders.
    settings.register_profile(
        "nmsref",
        max_examples=config.getoption("examples"),
        derandomize=config.getoption("hypothesis_seed") is None,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("nmsref")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend")
        metafunc.parametrize("backend", names or list(backends.entries()), indirect=True, scope="session")


@pytest.fixture(scope="session")
def backend(request):
    """The name of a backend. One that was asked for by name fails, and is not skipped, if it cannot run."""
    if not request.config.getoption("backend") and (problem := backends.problem(request.param)):
        pytest.skip(problem)
    return request.param


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("data")
    if folder is None:
        pytest.skip("needs --data")
    return folder


@pytest.fixture(scope="session")
def max_boxes(request):
    return request.config.getoption("max_boxes")
