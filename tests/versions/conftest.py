import pytest


@pytest.fixture
def versioned(primary, type):
    return primary.client.change_type(type, versioning=True).name
