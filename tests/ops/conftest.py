import pytest

from host import Host


@pytest.fixture(scope="session")
def host(isolated_environment):
    return Host(ungated=True)


@pytest.fixture(scope="session")
def run(host):
    return host.run


@pytest.fixture(params=["reference", "cpu"])
def provider(request):
    return request.param
