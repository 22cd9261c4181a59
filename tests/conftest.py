import os
import tempfile

import pytest

from loopgrad.ir import verifier

verifier.after_every_step = True


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LOOPGRAD_CACHE_DIR"] = folder
        yield


@pytest.fixture(params=["reference", "native"])
def backend(request):
    return request.param


@pytest.fixture
def threads():
    """Sets the number of threads that native code uses, until the test ends."""
    from loopgrad.codegen import runtime

    before = runtime.thread_count()
    yield runtime.set_thread_count
    runtime.set_thread_count(before)
