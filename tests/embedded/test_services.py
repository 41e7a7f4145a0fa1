import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from redis import AuthenticationError, Redis

from reach_cli.embedded import EmbeddedError
from reach_cli.embedded.services import embedded_services
from reach_cli.embedded.valkey import EmbeddedValkey

SERVICES_OWNER = """
import json, pathlib, sys
from reach_cli.embedded.services import embedded_services
with embedded_services(pathlib.Path(sys.argv[1])) as services:
    print(json.dumps(services.env()), flush=True)
    sys.stdin.read()
"""
VALKEY_OWNER = """
import pathlib, signal, sys
from reach_cli.embedded.valkey import EmbeddedValkey
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
with EmbeddedValkey(pathlib.Path(sys.argv[1])) as valkey:
    print(valkey.env()["REACH_REDIS_URL"], flush=True)
    signal.sigwait([signal.SIGINT])
    print("draining", flush=True)
    sys.stdin.read()
"""


@contextmanager
def owner_process(script, folder):
    command = [sys.executable, "-c", script, folder]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as owner:
        try:
            yield owner
        finally:
            owner.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_all_end(processes):
    assert processes
    deadline = time.monotonic() + 5
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline, "a child outlived its owner"
        time.sleep(0.01)


def kafka_config(env):
    return {
        "bootstrap.servers": env["REACH_KAFKA_BOOTSTRAP"],
        "security.protocol": env["REACH_KAFKA_SECURITY_PROTOCOL"],
        "sasl.mechanism": env["REACH_KAFKA_SASL_MECHANISM"],
        "sasl.username": env["REACH_KAFKA_USERNAME"],
        "sasl.password": env["REACH_KAFKA_PASSWORD"],
    }


def write_record(env, value):
    admin = AdminClient(kafka_config(env))
    admin.create_topics([NewTopic("kept", 1)])["kept"].result(10)
    producer = Producer(kafka_config(env))
    producer.produce("kept", value)
    assert producer.flush(10) == 0


def read_record(env):
    with Consumer(kafka_config(env) | {"group.id": "reader", "enable.auto.commit": False}) as consumer:
        consumer.assign([TopicPartition("kept", 0, 0)])
        return consumer.poll(10).value()


@pytest.fixture(scope="module")
def succession(tmp_path_factory):
    """Services started at once in the folder of an owner that wrote to both and was then killed."""
    folder = tmp_path_factory.mktemp("embedded") / "my data, é 日本"
    folder.mkdir(0o755)
    with owner_process(SERVICES_OWNER, folder) as owner:
        old_env = json.loads(owner.stdout.readline())
        old_children = psutil.Process(owner.pid).children(recursive=True)
        write_record(old_env, b"record")
        Redis.from_url(old_env["REACH_REDIS_URL"]).set("key", "value")
        owner.kill()
        with embedded_services(folder) as services:
            yield SimpleNamespace(
                folder=folder, services=services, old_env=old_env, new_env=services.env(), old_children=old_children
            )
    assert not services.kafka.running
    assert not services.valkey.running


def assert_data_is_kept(env):
    assert read_record(env) == b"record"
    assert Redis.from_url(env["REACH_REDIS_URL"]).get("key") == b"value"


def test_a_killed_owner_leaves_its_data_ports_and_passwords_but_no_process(succession):
    assert_all_end(succession.old_children)
    assert succession.new_env == succession.old_env
    assert_data_is_kept(succession.services.env())


def test_a_folder_in_use_is_refused(succession):
    with pytest.raises(EmbeddedError, match="in use"), embedded_services(succession.folder):
        pass


def test_nothing_is_open_to_other_users_or_hosts(succession):
    paths = [succession.folder, *succession.folder.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    for server in (succession.services.kafka, succession.services.valkey):
        process = psutil.Process(server.pid)
        assert server.endpoint.password not in " ".join(process.cmdline())
        assert {link.laddr.ip for link in process.net_connections()} <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_data_moves_to_other_ports_when_its_own_are_taken(succession):
    services = succession.services
    before = services.env()
    services.kafka.stop()
    services.valkey.kill()
    with ExitStack() as squatters:
        for port in [*services.kafka.endpoint.ports, *services.valkey.endpoint.ports]:
            squatters.enter_context(socket.create_server(("127.0.0.1", port)))
        services.kafka.start()
        services.valkey.start()
    after = services.env()
    assert {name for name in before if before[name] != after[name]} == {"REACH_KAFKA_BOOTSTRAP", "REACH_REDIS_URL"}
    assert_data_is_kept(after)


def test_ctrl_c_spares_the_server_and_killing_the_owners_group_does_not(tmp_path):
    with owner_process(VALKEY_OWNER, tmp_path) as owner:
        url = owner.stdout.readline().strip()
        children = psutil.Process(owner.pid).children(recursive=True)

        os.killpg(owner.pid, signal.SIGINT)
        assert owner.stdout.readline() == "draining\n"
        assert owner.pid not in {os.getpgid(child.pid) for child in children}
        assert Redis.from_url(url).ping()

        os.killpg(owner.pid, signal.SIGKILL)
        assert_all_end(children)


def test_valkey_outlives_the_thread_that_started_it_and_needs_its_password(tmp_path):
    valkey = EmbeddedValkey(tmp_path)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(valkey.start).result()
    first_pid = valkey.pid
    with valkey:
        client = Redis.from_url(valkey.env()["REACH_REDIS_URL"], decode_responses=True)
        assert client.info()["process_id"] == first_pid
        expected = {"appendonly": "yes", "appendfsync": "always", "save": "", "maxmemory-policy": "noeviction"}
        assert client.config_get(*expected) == expected
        with pytest.raises(AuthenticationError):
            Redis.from_url(f"redis://127.0.0.1:{valkey.endpoint.ports[0]}").ping()


def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    with EmbeddedValkey(tmp_path) as valkey:
        pass
    next(tmp_path.rglob("*.manifest")).write_text("damaged\n")
    with pytest.raises(EmbeddedError, match=r"(?s)exited while starting.*server\.log.*manifest"):
        valkey.start()


def test_a_missing_server_binary_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_REDIS_SERVER", str(tmp_path / "absent"))
    with pytest.raises(EmbeddedError, match="REACH_REDIS_SERVER"):
        EmbeddedValkey(tmp_path).start()


def test_a_newer_data_format_is_refused(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(EmbeddedError, match="Upgrade"), embedded_services(tmp_path):
        pass
