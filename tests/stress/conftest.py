import os

import pytest


@pytest.fixture
def scale():
    """Picks the quick or the full size of a test. `make stress` asks for the full one."""
    return lambda quick, full: full if os.environ.get("DLMAGIC_STRESS") else quick
