import pytest

from tests.conftest import PRELUDE
from tests.kernel import Notebook


@pytest.fixture
def start_notebook(tmp_path):
    """Starts a kernel of the test's own with these environment variables, and runs `prelude` in it."""
    kernels = []

    def start(prelude=PRELUDE, **environment):
        kernels.append(Notebook(tmp_path, **environment))
        kernels[-1].ok(prelude)
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()
