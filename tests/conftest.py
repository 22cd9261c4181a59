import os
import signal
import tempfile

import pytest

from loopgrad.ir import verifier

verifier.after_every_step = True
# A shell starts a job in the background with Ctrl-C ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
