"""Every setting of a broker process. Each is read from the environment as REACH_ and its name in upper case."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from agent_reach.durations import parse_duration
from reach_core.model.durations import Duration

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CALLBACK_DELAYS = "5s,30s,5m,30m,2h,5h,10h,14h,20h,24h"


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REACH_", env_ignore_empty=True, frozen=True, extra="ignore")

    kafka_bootstrap: str = Field(description="Kafka's host:port, comma-separated")
    kafka_security_protocol: str = Field("PLAINTEXT", description="As librdkafka's `security.protocol`")
    kafka_sasl_mechanism: str = Field("PLAIN", description="As librdkafka's `sasl.mechanism`")
    kafka_username: str | None = Field(None, description="SASL user")
    kafka_password: SecretStr | None = Field(None, description="SASL password")
    partitions: PositiveInt = Field(12, description="Partitions of a topic when it is created")
    redis_url: SecretStr = Field(description="`redis://` or `rediss://` URL of Redis 7 or later, or Valkey")
    prefix: str = Field("reach", pattern=r"^[\w.-]{1,100}$", description="Starts every topic, group and Redis key")
    allow_unsafe_stores: bool = Field(False, description="Start even if Kafka or Redis may lose what it acknowledged")
    data_dir: Path = Field(Path(".reach"), description="`reach dev`'s folder; holds the blobs unless `BLOB_URL` is set")
    blob_url: str | None = Field(None, description="`file:///folder` or `s3://bucket/prefix`, the same on every node")
    credentials_dir: Path | None = Field(None, description="Folder of mounted credentials, one file per id")
    signing_secret: Annotated[SecretStr, Field(min_length=32)] | None = Field(
        None,
        description="32 or more random characters, the same on every node; callbacks and grants are signed with it",
    )
    callback_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = Field(
        [], description="Hosts, patterns or networks that callbacks may reach although they are not public"
    )
    callback_delays: Annotated[list[Duration], NoDecode, BeforeValidator(_split)] = Field(
        list(map(parse_duration, CALLBACK_DELAYS.split(","))), description="Pauses between a callback's attempts"
    )

    host: str = Field("127.0.0.1", description="Address to listen on")
    port: int = Field(7443, ge=0, le=65535, description="Port to listen on")
    public_url: str | None = Field(None, description="How agents and tools reach the edges; else the listen address")
    tls_cert: Path | None = Field(None, description="PEM certificate chain of the listener")
    tls_key: Path | None = Field(None, description="Its private key")
    behind_tls_proxy: bool = Field(False, description="Allow listening beyond loopback without TLS")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="Least severe level logged")

    silence_timeout: Duration = Field(60_000, description="A socket that says nothing for this long is closed")
    drain_timeout: Duration = Field(30_000, description="How long a stopping node waits for its calls")
    call_retention: Duration = Field(86_400_000, description="How long an ended call can be polled and joined")
    kafka_retention: Duration = Field(8 * 86_400_000, description="Retention of the topics when they are created")
    max_deadline: Duration = Field(7 * 86_400_000, description="Longest deadline of a call; below Kafka's retention")
    max_wait: Duration = Field(3_600_000, description="Longest `timeout_ms` of a waiting call")

    connections_per_minute: PositiveInt = Field(10, description="New sockets per agent and declared replica")
    max_envelope_bytes: PositiveInt = Field(4 * MIB, description="An envelope or request body")
    max_json_depth: PositiveInt = Field(64, description="Nesting of parameters")
    max_inline_bytes: PositiveInt = Field(512 * KIB, description="Larger results and parameters go by reference")
    max_result_bytes: PositiveInt = Field(GIB, description="A tool's result")
    max_batch_items: PositiveInt = Field(1_000_000, description="Items of a batch")
    max_batch_bytes: PositiveInt = Field(4 * GIB, description="A streamed batch")
    max_document_bytes: PositiveInt = Field(64 * MIB, description="An applied file, or a batch sent as one document")
    max_open_batches: PositiveInt = Field(100, description="Running batches per agent")
    max_backlog_calls: PositiveInt = Field(100_000, description="Calls waiting per agent, batches aside")
    max_backlog_bytes: PositiveInt = Field(256 * MIB, description="Their parameters")
    max_node_calls: PositiveInt = Field(400_000, description="Calls that one process holds in memory")
    max_node_bytes: PositiveInt = Field(GIB, description="Their parameters")
    max_running_calls: PositiveInt = Field(4096, description="Calls that one process has in flight to one tool")
    max_outbox_entries: PositiveInt = Field(5_000_000, description="Audit records waiting for Kafka")
    max_event_bytes: PositiveInt = Field(256 * KIB, le=MIB, description="An event")
    max_hops: PositiveInt = Field(16, description="Links in a chain of events and calls")
    max_subscriptions: PositiveInt = Field(10_000, description="Subscriptions that one agent may make")
    max_tools: PositiveInt = Field(10_000, description="Tools in the registry")
    max_schema_bytes: PositiveInt = Field(MIB, description="A `params_schema`")

    @property
    def base_url(self) -> str:
        return (self.public_url or self.listen_url).rstrip("/")

    @property
    def listen_url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.port}"
