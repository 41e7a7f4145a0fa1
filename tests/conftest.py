from contextlib import AsyncExitStack, ExitStack

import pytest
from hypothesis import settings

from reach_cli.embedded.services import embedded_services
from tests.harness.cluster import Cluster
from tests.harness.scene import Scene

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
FAULTS_IN_LOGS = ("Traceback", "a Redis operation failed")


@pytest.fixture(scope="session")
def services(tmp_path_factory, pytestconfig):
    with ExitStack() as exits:
        # Uncaptured, so that a first run shows its downloads.
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            running = exits.enter_context(embedded_services(tmp_path_factory.mktemp("services")))
        yield running


@pytest.fixture(scope="session")
def cluster(services, tmp_path_factory):
    """Two edges and a stream processor, shared by the tests that do not disturb them."""
    with Cluster(services, tmp_path_factory.mktemp("cluster"), edges=2) as shared:
        yield shared


@pytest.fixture
async def scene(cluster):
    already_logged = {process: len(process.log.read_text()) for process in cluster.processes}
    async with Scene(cluster) as scene:
        yield scene
    logged = "".join(process.log.read_text()[start:] for process, start in already_logged.items())
    assert not any(fault in logged for fault in FAULTS_IN_LOGS), logged


@pytest.fixture
async def own_scene(services, tmp_path):
    """Make a scene on a cluster of its own, to configure or to break."""
    async with AsyncExitStack() as exits:

        async def make(services=services, **options):
            cluster = exits.enter_context(Cluster(services, tmp_path, **options))
            return await exits.enter_async_context(Scene(cluster))

        yield make
