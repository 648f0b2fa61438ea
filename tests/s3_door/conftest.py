from contextlib import closing

import pytest

from tests.support.s3_clients import boto, new_keys


@pytest.fixture(scope="session")
def keys(pair):
    return new_keys(pair.primary)


@pytest.fixture
def bucket(type):
    return type.replace("_", "-")


@pytest.fixture(params=["primary", "secondary"])
def site(request):
    """Each test that takes it runs at the primary, and through the secondary."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(site, keys):
    with closing(boto(site.url, keys)) as client:
        yield client


@pytest.fixture
def connect(request):
    def connect(site, keys, **options):
        request.addfinalizer((client := boto(getattr(site, "url", site), keys, **options)).close)
        return client

    return connect


@pytest.fixture
def direct(primary, keys, connect):
    return connect(primary, keys)
