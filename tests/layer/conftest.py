import pytest

from askonce.idempotency import close_stores
from tests.layer.rig import Servers
from tests.support.redis import Redis, RedisCluster

pytest.register_assert_rewrite("askonce.idempotency.stores.contract")


@pytest.fixture(scope="session")
def stores(postgres, tmp_path_factory):
    """The URL of each kind of store. Tests share them, and keep apart by their keys."""
    with Redis() as redis, RedisCluster() as cluster:
        yield {
            "memory": "memory://",
            "sqlite": f"sqlite:///{tmp_path_factory.mktemp('layer')}/keys.db",
            "postgresql": postgres.new_database(),
            "redis": redis.url,
            "cluster": cluster.url,
        }
        close_stores()


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("rig")) as started:
        yield started


@pytest.fixture(autouse=True, scope="module")
def _no_connection_outlives_its_module():
    yield
    close_stores()
