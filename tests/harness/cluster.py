"""Real broker processes on real Kafka and Valkey, under a prefix of their own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from redis import Redis

import reach_avro
from reach_cli.startup import load_settings
from reach_core.store.kafka import client_config, topic_name

REACH = [sys.executable, "-m", "reach_cli"]
TOOL_SECRET = "s3cr3t/marker+7f3a9c"
CODECS = {
    "audit": reach_avro.AUDIT,
    "calls": reach_avro.CALL,
    "dlq": reach_avro.DEAD_LETTER,
    "events": reach_avro.EVENT,
    "registry": reach_avro.REGISTRY_CHANGE,
}


def clean_env():
    return {name: value for name, value in os.environ.items() if not name.startswith("REACH_") or "CACHE" in name}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_ready(url):
    with suppress(OSError):
        return urllib.request.urlopen(f"{url}/readyz", timeout=2).status == 200
    return False


class Process:
    """One `reach` role that listens on a port, and can be started again on it."""

    def __init__(self, arguments, env, log, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = log
        self._command, self._env = [*REACH, *arguments, "--port", str(self.port)], env
        self.launch()

    def launch(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
        return self

    def wait_until_ready(self, timeout=60):
        give_up = time.monotonic() + timeout
        while not is_ready(self.url):
            assert self.popen.poll() is None and time.monotonic() < give_up, self.log.read_text()
            time.sleep(0.03)
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def terminate(self):
        self.popen.send_signal(signal.SIGTERM)

    @property
    def memory(self):
        return psutil.Process(self.popen.pid).memory_info().rss


class Cluster:
    def __init__(self, services, folder, edges=1, streams=1, **settings):
        self.services = services
        self.folder = folder
        port = free_port()
        self.settings_env = (
            services.env()
            | {
                "REACH_PREFIX": f"test-{secrets.token_hex(4)}",
                "REACH_PARTITIONS": "2",
                "REACH_BLOB_URL": (folder / "blobs").as_uri(),
                "REACH_PUBLIC_URL": f"http://127.0.0.1:{port}",
                "REACH_SIGNING_SECRET": secrets.token_hex(32),
                "REACH_CALLBACK_HOSTS": "127.0.0.1",
                "REACH_CALLBACK_DELAYS": "100ms,200ms",
                "REACH_CREDENTIAL_TEST_KEY": TOOL_SECRET,
                "REACH_CREDENTIAL_TEST_LOGIN": f"robot:{TOOL_SECRET}",
            }
            | {name if name.isupper() else f"REACH_{name.upper()}": str(value) for name, value in settings.items()}
        )
        self.env = clean_env() | self.settings_env
        self.settings = load_settings(self.settings_env)
        self.redis = Redis.from_url(self.settings_env["REACH_REDIS_URL"])
        self.processes = []
        init = subprocess.run([*REACH, "init"], env=self.env, capture_output=True, text=True)
        assert init.returncode == 0, init.stderr
        self.operator_key = init.stdout.strip()
        self.edges = [self.launch("edge", None if index else port) for index in range(edges)]
        self.streams = [self.launch("streams") for _ in range(streams)]

    def __enter__(self):
        try:
            for process in self.processes:
                process.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        for process in self.processes:
            process.kill()

    def launch(self, role, port=None):
        self.processes.append(Process([role], self.env, self.folder / f"{role}-{len(self.processes)}.log", port))
        return self.processes[-1]

    def logs(self):
        return "".join(process.log.read_text() for process in self.processes)

    def messages(self, topic):
        """Everything in a topic, read as any Kafka consumer would."""
        name = topic_name(self.settings, topic)
        consumer = Consumer(client_config(self.settings) | {"group.id": "tests", "enable.partition.eof": True})
        try:
            unfinished = set(consumer.list_topics(name, timeout=10).topics[name].partitions)
            consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unfinished])
            found = []
            while unfinished:
                message = consumer.poll(20)
                assert message is not None
                if message.error():
                    unfinished.discard(message.partition())
                else:
                    found.append(message)
            return found
        finally:
            consumer.close()

    def records(self, topic):
        return [CODECS[topic].decode(message.value()) for message in self.messages(topic)]

    def audit(self, **wanted):
        """The audit records with these fields, merged by id."""
        merged = {record["id"]: record for record in self.records("audit") if wanted.items() <= record.items()}
        return list(merged.values())
