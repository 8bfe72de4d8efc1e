import pytest
from hypothesis import settings
from scripted import Scripted

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve():
    servers = []

    def start(*arguments, **options):
        servers.append(Scripted(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def shown(monkeypatch):
    """What pages display."""
    outputs = []
    monkeypatch.setattr("bench_core.report.output.display", lambda data, **_: outputs.append(data))
    return outputs
