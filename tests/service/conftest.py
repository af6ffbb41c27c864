import pytest


@pytest.fixture
def shop(broker, unique, tmp_path):
    from tests.support.shop import Shop  # slow to import, and most tests here do without it

    with Shop(tmp_path, broker, unique) as shop:
        yield shop
        print(shop.logs())  # pytest shows it for a test that fails
