import borax
import pytest


@pytest.fixture(params=borax.devices()[:2])
def device(request):
    return request.param
