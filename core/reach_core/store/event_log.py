"""Reading `reach.events` by offset and by time, outside any consumer group. Everything here blocks."""

import time

import confluent_kafka
from confluent_kafka import TopicPartition
from msgspec.structs import asdict

from reach_avro import EVENT
from reach_core.model.events import Event
from reach_core.settings import Settings
from reach_core.store.event_inboxes import Stretch
from reach_core.store.kafka import client_config, topic_name
from reach_core.store.producer import Record

FAN_OUT_GROUP = "fanout"
TIMEOUT = 5.0
MOST_BYTES_READ = 8 << 20


def event_record(event: Event) -> Record:
    return "events", event.key, EVENT.encode(asdict(event))


class EventLog:
    def __init__(self, settings: Settings) -> None:
        self._topic = topic_name(settings, "events")
        self._consumer = confluent_kafka.Consumer(
            client_config(settings)
            | {
                "group.id": topic_name(settings, FAN_OUT_GROUP),  # never joined; only its offsets are read
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 5,
                "fetch.queue.backoff.ms": 5,
                "queued.min.messages": 2000,
            }
        )

    def close(self) -> None:
        self._consumer.close()

    def since(self, time_ms: int) -> list[Stretch]:
        """What the log holds from a time on."""
        partitions = self._consumer.list_topics(self._topic, TIMEOUT).topics[self._topic].partitions
        starts = self._consumer.offsets_for_times(
            [TopicPartition(self._topic, each, time_ms) for each in partitions], TIMEOUT
        )
        return [
            (start.partition, start.offset, self.bounds(start.partition)[1]) for start in starts if start.offset >= 0
        ]

    def wait_for_fan_out(self, stretches: list[Stretch], seconds: float) -> bool:
        """Whether everything before these stretches has been fanned out by then."""
        starts = {partition: start for partition, start, _ in stretches if start > self.bounds(partition)[0]}
        partitions, give_up = [TopicPartition(self._topic, each) for each in starts], time.monotonic() + seconds
        while starts and any(at.offset < starts[at.partition] for at in self._consumer.committed(partitions, TIMEOUT)):
            if time.monotonic() > give_up:
                return False
            time.sleep(0.1)
        return True

    def bounds(self, partition: int) -> tuple[int, int]:
        return self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), TIMEOUT)

    def read(self, stretch: Stretch, most: int) -> list[tuple[int, bytes]]:
        """Offsets and values from the start of a stretch, without holes, but perhaps not to its end."""
        partition, start, end = stretch
        end = min(end, start + most)
        found: list[tuple[int, bytes]] = []
        size, give_up = 0, time.monotonic() + TIMEOUT
        self._consumer.assign([TopicPartition(self._topic, partition, start)])
        try:
            while start + len(found) < end and size < MOST_BYTES_READ and time.monotonic() < give_up:
                for message in self._consumer.consume(min(100, end - start - len(found)), 0.1):
                    if message.error() or message.offset() != start + len(found):
                        return found
                    found.append((start + len(found), message.value() or b""))
                    size += len(found[-1][1])
            return found
        finally:
            self._consumer.unassign()
