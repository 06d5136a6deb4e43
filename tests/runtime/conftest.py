import pytest

import npusim


@pytest.fixture
def device():
    with npusim.Device(on_error="collect") as device:
        yield device
