import os
import secrets
from contextlib import aclosing, closing

import hypothesis
import pytest

from benchmarks.seaweed import seaweedfs
from geoblob.host.postgres import embedded_postgres
from shared.db.engine import Database
from shared.settings import Settings
from shared.store.contract import Marker
from tests.support.machine import folder_in_memory, forget_own_settings, free_port, program
from tests.support.postgres import Postgres, sql
from tests.support.proxy import Proxy
from tests.support.s3_clients import NO_OTHER_AWS
from tests.support.sites import Sites
from tests.support.stores import OWNER, opened
from tests.support.tls import make_pki

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test may find the settings, or the sites, of whoever runs it."""
    forget_own_settings()
    os.environ |= NO_OTHER_AWS
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data_home"))


@pytest.fixture(scope="session")
def postgres():
    """One server for all the sites of a worker. Six processes can use up the default of 100 connections."""
    with folder_in_memory() as folder:
        with embedded_postgres(folder) as url:
            sql(url, "ALTER SYSTEM SET max_connections = 300")  # takes effect at the next start
        with embedded_postgres(folder) as url:
            yield Postgres(url)


@pytest.fixture
def database_url(postgres):
    yield (url := postgres.new_database())
    postgres.drop(url)


@pytest.fixture
async def db(database_url):
    async with aclosing(Database(Settings(database_url=database_url))) as db:
        yield db


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(program("weed"), tmp_path_factory.mktemp("s3"), free_port) as server:
        yield server


@pytest.fixture
async def folder_store(tmp_path):
    async with opened(tmp_path / "blobs") as store:
        await store.write_marker(Marker(site_id=OWNER, epoch=1, checkpoint=1))
        yield store


@pytest.fixture
def store_kind():
    return "folder"


@pytest.fixture
def sites(request, tmp_path, postgres, store_kind):
    """For tests that stop, damage or configure sites of their own."""
    s3 = request.getfixturevalue("s3") if store_kind == "s3" else None
    with closing(Sites(tmp_path, postgres, s3)) as sites:
        yield sites


@pytest.fixture(scope="session")
def pair(tmp_path_factory, postgres):
    """Shared by the tests that leave it healthy. Each works in a `type` of its own."""
    with closing(Sites(tmp_path_factory.mktemp("pair"), postgres)) as sites:
        yield sites.pair()


@pytest.fixture
def primary(pair):
    return pair.primary


@pytest.fixture
def secondary(pair):
    return pair.secondary


@pytest.fixture
def type(primary):
    return primary.client.put_type(f"type_{secrets.token_hex(4)}").name


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return make_pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture
def proxy():
    with closing(Proxy()) as proxy:
        yield proxy
