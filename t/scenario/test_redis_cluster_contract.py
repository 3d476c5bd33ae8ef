"""The store's contract on a cluster, with the namespaces spread over its three shards."""

import pytest

from redis_cluster import Cluster
from test_store_contract import *  # noqa: F403


@pytest.fixture(scope="module")
def cluster(module_lab):
    return Cluster(module_lab)


@pytest.fixture(scope="module")
def store(cluster):
    return cluster


@pytest.fixture
def lab(lab, cluster):
    """A test that starts its own nginx expects its namespaces to be empty."""
    for node in cluster.primaries():
        for key in node.call("KEYS", "a2a:1:{[ot]*"):
            node.call("DEL", key)
    return lab
