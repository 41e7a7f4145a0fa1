"""Apache Kafka as one KRaft node, run straight from its jars."""

import base64
import os
import shutil
import socket
import uuid
from pathlib import Path
from string import Template
from typing import IO

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from reach_cli.embedded.child import GuardedChild
from reach_cli.embedded.endpoint import HOST
from reach_cli.embedded.files import write_private_file
from reach_cli.embedded.jars import install_kafka_jars
from reach_cli.embedded.java import find_or_install_java
from reach_cli.embedded.server import Command, EmbeddedServer

USERNAME = "reach"
SECURITY_PROTOCOL = "SASL_PLAINTEXT"
SASL_MECHANISM = "PLAIN"
CONFIG_TEMPLATE = Path(__file__).with_name("kafka.properties")
CONFIG_FILE = "server.properties"
DATA_FOLDER = "data"
JVM_OPTIONS = [
    "-Xms256m",
    "-Xmx512m",
    "-XX:+UseSerialGC",  # no collector threads to compete for the few cores
    "-XX:TieredStopAtLevel=1",  # the optimising compiler would take most of a core for minutes
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",  # or each kill leaves a file in the temporary folder
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # a seventh of the start time, spent on jars whose hashes we have checked
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
]


class EmbeddedKafka(EmbeddedServer):
    name = "Kafka"
    port_ranges = (range(20000, 24000), range(24000, 28000))  # for clients, and for the controller

    def env(self) -> dict[str, str]:
        return {
            "REACH_KAFKA_BOOTSTRAP": self._bootstrap,
            "REACH_KAFKA_SECURITY_PROTOCOL": SECURITY_PROTOCOL,
            "REACH_KAFKA_SASL_MECHANISM": SASL_MECHANISM,
            "REACH_KAFKA_USERNAME": USERNAME,
            "REACH_KAFKA_PASSWORD": self.endpoint.password,
        }

    @property
    def _bootstrap(self) -> str:
        return f"{HOST}:{self.endpoint.ports[0]}"

    def _prepare(self, lock: IO[bytes]) -> Command:
        class_path = os.pathsep.join(map(str, install_kafka_jars()))
        java: Command = [find_or_install_java(), *JVM_OPTIONS, "-cp", class_path]
        self._choose_endpoint()
        if not (self.folder / DATA_FOLDER).exists():
            self._format_storage(java, lock)
        self._write_config(DATA_FOLDER)
        return [*java, "kafka.Kafka", CONFIG_FILE]

    def _format_storage(self, java: Command, lock: IO[bytes]) -> None:
        """Format under another name, so that an interruption leaves nothing half made."""
        draft = self.folder / f"{DATA_FOLDER}.partial"
        shutil.rmtree(draft, ignore_errors=True)
        self._write_config(draft.name)
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config", CONFIG_FILE]
        tool = GuardedChild(command, self.folder, lock, self.log)
        try:
            if tool.process.wait() != 0:
                raise self._failure("could not format its storage")
        finally:
            tool.kill()
        draft.rename(self.folder / DATA_FOLDER)

    def _write_config(self, log_dir: str) -> None:
        client_port, controller_port = self.endpoint.ports
        password = self.endpoint.password
        login = (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'username="{USERNAME}" password="{password}" user_{USERNAME}="{password}";'
        )
        config = Template(CONFIG_TEMPLATE.read_text()).substitute(
            log_dir=log_dir, host=HOST, client_port=client_port, controller_port=controller_port, login=login
        )
        write_private_file(self.folder / CONFIG_FILE, config)

    def _serves(self) -> bool:
        try:
            socket.create_connection((HOST, self.endpoint.ports[0]), timeout=1).close()  # far cheaper than a client
            cluster = self._admin_client().list_topics(timeout=1)
        except (OSError, KafkaException):
            return False
        partitions = (partition for topic in cluster.topics.values() for partition in topic.partitions.values())
        return bool(cluster.brokers) and all(partition.leader >= 0 for partition in partitions)

    def _admin_client(self) -> AdminClient:
        return AdminClient(
            {
                "bootstrap.servers": self._bootstrap,
                "security.protocol": SECURITY_PROTOCOL,
                "sasl.mechanism": SASL_MECHANISM,
                "sasl.username": USERNAME,
                "sasl.password": self.endpoint.password,
                "log_level": 0,  # failures are expected while the server starts
            }
        )
