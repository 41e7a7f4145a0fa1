"""Feeding a topic to keyed runners. One thread owns the Kafka consumer; everything else is on the event loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import confluent_kafka
from confluent_kafka import KafkaException, TopicPartition
from msgspec import Struct

from reach_core.logs import log
from reach_core.metrics import QUEUED, labelled
from reach_core.settings import Settings
from reach_core.store.kafka import client_config, topic_name
from reach_streams.runner import PartitionRunner, Work

POLL_SECONDS = 0.1
COMMIT_SECONDS = 0.25
RELEASE_SECONDS = 5.0
RECORDS_PER_HANDOVER = 256
HANDOVERS_AHEAD = 4


class Record(Struct, gc=False):
    partition: int
    offset: int
    value: bytes


class KeyedConsumer:
    """`plan` turns a record into work. It also gets the time at which this node took the partition over."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        group: str,
        plan: Callable[[Record, int], Work],
        clock: Callable[[], int],
        instance_id: str | None = None,
    ) -> None:
        self.assigned = asyncio.Event()
        self._settings = settings
        self._topic = topic_name(settings, topic)
        self._plan = plan
        self._clock = clock
        self._config = client_config(settings) | {
            "group.id": topic_name(settings, group),
            "group.protocol": "classic",
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 500,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 100,
            "queued.max.messages.kbytes": 16 << 10,
        }
        if instance_id:  # a restart then takes its own place at once, instead of waiting for it to lapse
            self._config["group.instance.id"] = instance_id
        self._loop = asyncio.get_running_loop()
        self._runners: dict[int, tuple[PartitionRunner, int]] = {}
        self._committed: dict[int, tuple[int, str]] = {}
        self._to_commit: list[TopicPartition] = []
        self._full = False
        self._handovers = threading.Semaphore(HANDOVERS_AHEAD)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._own_the_consumer, name=f"consume {topic}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, RELEASE_SECONDS + 3)

    async def checkpoint(self) -> float:
        """Have the thread commit what has finished, and stop fetching while too much has not. Call it repeatedly."""
        self._to_commit = self._commits(list(self._runners))
        self._measure()
        return COMMIT_SECONDS

    def _measure(self) -> None:
        records = sum(len(runner.frontier) for runner, _ in self._runners.values())
        size = sum(runner.bytes for runner, _ in self._runners.values())
        load = max(records / self._settings.max_node_calls, size / self._settings.max_node_bytes)
        self._full = load >= (0.75 if self._full else 1)
        labelled(QUEUED, self._topic).set(records)

    def _commits(self, partitions: list[int]) -> list[TopicPartition]:
        points = {each: self._runners[each][0].frontier.checkpoint() for each in partitions}
        return [
            TopicPartition(self._topic, partition, *point)
            for partition, point in points.items()
            if point and point != self._committed.get(partition)
        ]

    def _take(self, records: list[Record]) -> None:
        self._handovers.release()
        for record in records:
            # A partition can be revoked between the poll that gave a record and its handover.
            runner, owned_since = self._runners.get(record.partition, (None, 0))
            if runner and runner.frontier.begin(record.offset):
                work = self._plan(record, owned_since)
                work.offset, work.size = record.offset, len(record.value)
                runner.add(work)
        if len(records) == RECORDS_PER_HANDOVER:
            self._measure()

    def _add_partitions(self, metadata: dict[int, str | None]) -> None:
        self._runners |= {partition: (PartitionRunner(text), self._clock()) for partition, text in metadata.items()}
        self.assigned.set()

    async def _remove_partitions(self, partitions: list[int], patience: float) -> list[TopicPartition]:
        partitions = [each for each in partitions if each in self._runners]
        await asyncio.gather(*(self._runners[each][0].release(patience) for each in partitions))
        commits = self._commits(partitions)
        for partition in partitions:
            del self._runners[partition]
            self._committed.pop(partition, None)
        self._to_commit = []
        return commits

    # The rest runs on the consumer's thread.

    def _own_the_consumer(self) -> None:
        while not self._stopping.is_set():
            consumer = confluent_kafka.Consumer(self._config | {"on_commit": self._on_commit})
            try:
                consumer.subscribe([self._topic], self._on_assign, self._on_revoke, self._on_lost)
                self._consume(consumer)
            except Exception:
                log.exception("the Kafka consumer failed and is being replaced")
                self._stopping.wait(1)
            finally:
                with suppress(KafkaException):
                    consumer.close()

    def _consume(self, consumer: confluent_kafka.Consumer) -> None:
        paused, last_error = False, None
        while not self._stopping.is_set():
            if self._full or paused:  # again and again while full, since new partitions arrive unpaused
                paused = self._full
                (consumer.pause if paused else consumer.resume)(consumer.assignment())
            commits, self._to_commit = self._to_commit, []
            if commits:
                with suppress(KafkaException):  # the next checkpoint tries again
                    consumer.commit(offsets=commits, asynchronous=True)
            # No polling while the loop is stuck, so that the group takes the partitions away in the end.
            if not self._handovers.acquire(timeout=POLL_SECONDS):
                continue
            records = []
            try:
                first = consumer.poll(POLL_SECONDS)
                for message in () if first is None else (first, *consumer.consume(RECORDS_PER_HANDOVER - 1, 0)):
                    if error := message.error():
                        if error.fatal():
                            raise KafkaException(error)
                        if error.code() != last_error:
                            log.error("Kafka reports a problem", topic=self._topic, error=error.str())
                        last_error = error.code()
                        time.sleep(POLL_SECONDS)
                    else:
                        records.append(Record(message.partition() or 0, message.offset() or 0, message.value() or b""))
            finally:
                if records:
                    self._loop.call_soon_threadsafe(self._take, records)
                else:
                    self._handovers.release()

    def _on_commit(self, error: object, partitions: list[TopicPartition]) -> None:
        if not error:
            self._committed |= {
                each.partition: (each.offset, each.metadata or "") for each in partitions if not each.error
            }

    def _on_assign(self, consumer: confluent_kafka.Consumer, partitions: list[TopicPartition]) -> None:
        metadata: dict[int, str | None] = dict.fromkeys(each.partition for each in partitions)
        if partitions:
            with suppress(KafkaException):  # without the metadata, some finished reads run again
                metadata = {each.partition: each.metadata for each in consumer.committed(partitions, timeout=3)}
        self._loop.call_soon_threadsafe(self._add_partitions, metadata)

    def _on_revoke(self, consumer: confluent_kafka.Consumer, partitions: list[TopicPartition]) -> None:
        if commits := self._release(partitions, RELEASE_SECONDS):
            with suppress(KafkaException):  # the next owner repeats a little
                consumer.commit(offsets=commits, asynchronous=False)

    def _on_lost(self, consumer: confluent_kafka.Consumer, partitions: list[TopicPartition]) -> None:
        self._release(partitions, 0)

    def _release(self, partitions: list[TopicPartition], patience: float) -> list[TopicPartition]:
        removal = self._remove_partitions([each.partition for each in partitions], patience)
        return asyncio.run_coroutine_threadsafe(removal, self._loop).result()
