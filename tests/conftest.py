import os
from pathlib import Path

import pytest


@pytest.fixture
def data():
    """The folder of real inputs."""
    if not os.environ.get("SPARSA_DATA"):
        pytest.skip("SPARSA_DATA is not set")
    return Path(os.environ["SPARSA_DATA"])
