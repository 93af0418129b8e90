import pytest
from graphs import Graph

from host import Host


@pytest.fixture(scope="session")
def host(isolated_environment):
    return Host(ungated=True)


@pytest.fixture
def g(host):
    return Graph(host)
