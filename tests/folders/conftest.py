import secrets

import pytest

from geoblob import Client
from tests.support.sites import archive_of


@pytest.fixture
def other(primary):
    return primary.client.put_type(f"other_{secrets.token_hex(4)}").name


@pytest.fixture
def fill(primary, type):
    """Stores each key with its own name as its bytes."""
    return lambda *keys: primary.client.put_archive(type, archive_of({key: key.encode() for key in keys}))


@pytest.fixture
def client_with(primary):
    """Makes a client with a new token."""
    clients = []

    def client_with(scope, **reach):
        token = primary.client.add_token(f"t{secrets.token_hex(4)}", scope, **reach).token
        clients.append(Client(primary.url, token))
        return clients[-1]

    yield client_with
    for client in clients:
        client.close()
