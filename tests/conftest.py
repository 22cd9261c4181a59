import os
import tempfile

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LOOPGRAD_CACHE_DIR"] = folder
        yield


@pytest.fixture(params=["reference", "native"])
def backend(request):
    return request.param
