import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reach_cli.embedded import EmbeddedError, conda, jars


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def mirrored_jar(tmp_path, monkeypatch):
    """The file that a local mirror serves for the only pinned jar."""
    jar = tmp_path / "mirror/org/example/tiny/1.0/tiny-1.0.jar"
    jar.parent.mkdir(parents=True)
    jar.write_bytes(b"genuine")
    pins = tmp_path / "pins.txt"
    pins.write_text(f"org.example tiny 1.0 {hashlib.sha256(b'genuine').hexdigest()}\n")
    monkeypatch.setattr(jars, "PIN_FILE", pins)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as mirror:
        monkeypatch.setenv("REACH_MAVEN_URL", f"http://127.0.0.1:{mirror.server_port}/")
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()
        yield jar
        mirror.shutdown()


def test_a_wrong_jar_is_refused_and_the_next_attempt_recovers(mirrored_jar):
    mirrored_jar.write_bytes(b"genu")
    with pytest.raises(EmbeddedError, match=r"(?s)SHA256.*REACH_MAVEN_URL"):
        jars.install_kafka_jars()
    mirrored_jar.write_bytes(b"genuine")
    assert [jar.read_bytes() for jar in jars.install_kafka_jars()] == [b"genuine"]


def test_simultaneous_installs_download_once(mirrored_jar, capsys):
    with ThreadPoolExecutor(4) as threads:
        contents = set(threads.map(lambda _: jars.install_kafka_jars()[0].read_bytes(), range(4)))
    assert contents == {b"genuine"}
    assert capsys.readouterr().err.count("Downloading Kafka") == 1


async def test_a_channel_without_the_package_names_the_setting_even_inside_an_event_loop(tmp_path, monkeypatch):
    (tmp_path / "channel/noarch").mkdir(parents=True)
    (tmp_path / "channel/noarch/repodata.json").write_text('{"packages": {}}')
    monkeypatch.setenv("REACH_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    with pytest.raises(EmbeddedError, match=r"(?s)No candidates.*REACH_CONDA_CHANNEL"):
        conda.install("valkey-server")
