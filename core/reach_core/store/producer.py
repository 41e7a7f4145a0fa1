"""Producing to Kafka from the event loop, with no thread of ours in between."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from reach_core.logs import log
from reach_core.settings import Settings
from reach_core.store.kafka import MAX_RECORD_BYTES, TOPICS, client_config, topic_name

Record = tuple[str, str | None, bytes]
"""A topic without its prefix, a key and a value."""
OnDelivery = Callable[[object, object], None]
"""Gets an error, or None."""
DELIVERY_TIMEOUT_MS = 10_000
IDLE_POLL = 0.1


class ProduceFailed(Exception):
    """Kafka did not acknowledge a record. It may have it all the same."""


class Producer:
    """Keeps the order of each key. Delivery reports are collected by a timer, quickly only while one is awaited."""

    def __init__(self, settings: Settings, linger_ms: int) -> None:
        self.reachable = True
        self._topics = {topic: topic_name(settings, topic) for topic in TOPICS}
        self._this_turn: dict[str, list[dict[str, Any]]] = {}
        self._config = client_config(settings) | {
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "message.max.bytes": MAX_RECORD_BYTES,
            "message.timeout.ms": DELIVERY_TIMEOUT_MS,
            "queue.buffering.max.messages": settings.max_node_calls,
            "error_cb": self._on_error,
        }
        self._producer = confluent_kafka.Producer(self._config)
        self._loop = asyncio.get_running_loop()
        self._quick_poll = max(1, linger_ms) / 1000
        self._awaited = 0
        self._broken = False
        self._probe: asyncio.Task[None] | None = None
        self._timer = self._loop.call_later(IDLE_POLL, self._poll)

    def send(self, record: Record, on_delivery: OnDelivery, awaited: bool) -> None:
        """Queue a record. Unless its report is `awaited`, that may be a little late."""
        # A turn of the loop's records go to the library together. One by one, each would become a request of its
        # own, which costs Kafka a disk sync; lingering instead would delay a lone call.
        if not self._this_turn:
            self._loop.call_soon(self._produce)
        if awaited:
            on_delivery = partial(self._on_awaited, on_delivery)
            self._awaited += 1
            if self._awaited == 1:
                self._timer.cancel()
                self._timer = self._loop.call_later(self._quick_poll, self._poll)
        topic, key, value = record
        self._this_turn.setdefault(topic, []).append({"key": key or "", "value": value, "callback": on_delivery})

    def send_all(self, records: Iterable[Record]) -> asyncio.Future[None]:
        """Queue records now. The future says when Kafka has them all, or fails with `ProduceFailed`."""
        done = self._loop.create_future()
        outstanding = 1

        def count(error: object, _: object = None) -> None:
            nonlocal outstanding
            outstanding -= 1
            if done.done():
                return
            if error:
                done.set_exception(ProduceFailed(str(error)))
            elif not outstanding:
                done.set_result(None)

        for record in records:
            self.send(record, count, awaited=True)
            outstanding += 1
        count(None)
        return done

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        self._timer.cancel()
        self._producer.purge()
        self._producer.poll(0)

    def _on_awaited(self, on_delivery: OnDelivery, error: object, message: object) -> None:
        self._awaited -= 1
        on_delivery(error, message)

    def _produce(self) -> None:
        by_topic, self._this_turn = self._this_turn, {}
        for topic, messages in by_topic.items():
            try:
                if self._producer.produce_batch(self._topics[topic], messages) == len(messages):
                    continue
            except (BufferError, KafkaException) as error:
                messages = [message | {"_error": error} for message in messages]
            for message in messages:
                if "_error" in message:
                    message["callback"](message["_error"], None)

    def _poll(self) -> None:
        try:
            self._producer.poll(0)
        except KafkaException as error:
            self._on_error(error.args[0])
        finally:
            if self._broken:
                self._replace()
            self._timer.cancel()  # a report may have led to a send that set one
            self._timer = self._loop.call_later(self._quick_poll if self._awaited else IDLE_POLL, self._poll)

    def _on_error(self, error: KafkaError) -> None:
        if error.fatal():
            log.error("the Kafka producer failed for good and is being replaced", error=error.str())
            self._broken = True
        elif error.code() == KafkaError._ALL_BROKERS_DOWN and self._probe is None:
            self._probe = asyncio.create_task(self._wait_for_kafka())

    def _replace(self) -> None:
        old, self._producer = self._producer, confluent_kafka.Producer(self._config)
        old.purge()
        old.poll(0)
        self._broken = False

    async def _wait_for_kafka(self) -> None:
        # librdkafka also says "all brokers down" when it has merely closed its idle connections.
        while not await asyncio.to_thread(self._answers):
            if self.reachable:
                log.error("Kafka does not answer; writes and direct reads go on")
            self.reachable = False
            await asyncio.sleep(0.1)
        if not self.reachable:
            log.info("Kafka answers again")
        self.reachable, self._probe = True, None

    def _answers(self) -> bool:
        try:
            self._producer.list_topics(self._topics["calls"], timeout=1)
        except KafkaException:
            return False
        return True
