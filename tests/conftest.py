import os
import signal
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from servers import ModelServer

settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
os.environ["VEX_NB_ENTAILMENT"] = "none"  # whatever is on this machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C


@pytest.fixture(scope="session")
def closed_url():
    """A local port that we hold and do not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, closed_url):
    """Every test works in an empty folder, and any SDK that lacks an address points at a closed local port."""
    monkeypatch.chdir(tmp_path)
    for name in ("VEX_NB_SETTINGS", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", f"secret-{provider.lower()}-0123456789")
        monkeypatch.setenv(f"{provider}_BASE_URL", closed_url)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VEX_NB_REAL_DATA"):
        pytest.skip("VEX_NB_REAL_DATA does not name the folder of real samples")
    return Path(os.environ["VEX_NB_REAL_DATA"])


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that both workers end together."""
    slow = [
        "plots",
        "tuning",
        "local_models",
        "serving",
        "sweeps",
        "building",
        "cli",
        "figures",
        "review_screen",
        "caps",
    ]
    order = {f"test_{name}": n for n, name in enumerate(slow)}
    items.sort(key=lambda item: order.get(item.path.stem, len(slow)))
