"""The keyed runner and its commit frontier."""

import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from reach_streams.frontier import Frontier
from reach_streams.runner import PartitionRunner, Work


@given(st.randoms(), st.integers(1, 1500), st.floats(0, 1), st.integers(0, 2**40))
def test_a_new_owner_repeats_everything_unfinished(random, count, finished_share, base):
    offsets = sorted(random.sample(range(base, base + 2 * count), count))
    finished = set(random.sample(offsets, round(count * finished_share)))
    frontier = Frontier()
    assert all(map(frontier.begin, offsets))
    for offset in finished:
        frontier.finish(offset)
    committed, metadata = frontier.checkpoint()
    unfinished = [offset for offset in offsets if offset not in finished]
    assert committed == (unfinished[0] if unfinished else offsets[-1] + 1)
    assert len(metadata) < 4096

    successor, later = Frontier(metadata), offsets[-1] + 1
    repeated = [offset for offset in [*offsets, later] if offset >= committed and successor.begin(offset)]
    assert {*unfinished, later} <= set(repeated)
    if len(unfinished) <= 100:
        assert repeated == [*unfinished, later]


def test_an_offset_reset_or_foreign_metadata_skips_nothing():
    for metadata in ("[10,11,50]", "", None, "set by hand", "7", '{"a": 1}'):
        assert Frontier(metadata).begin(3)


@given(st.lists(st.integers(0, 4), max_size=60), st.randoms())
def test_lanes_start_in_order_within_their_width_and_the_frontier_waits_for_what_is_safe(lanes, random):
    async def scenario():
        loop, runner = asyncio.get_running_loop(), PartitionRunner(None)
        started, running, safe = [], {}, loop.create_future()

        def work(offset, lane):
            async def run():
                started.append(offset)
                running[offset] = loop.create_future()
                await running[offset]
                return safe

            return Work(lane, lane + 1, run, offset, size=1)

        for offset, lane in enumerate(lanes):
            runner.frontier.begin(offset)
            runner.add(work(offset, lane))
        left = Counter(lanes)
        while left.total():
            for _ in range(3):
                await asyncio.sleep(0)
            assert Counter(lanes[offset] for offset in running) == +Counter({k: min(k + 1, n) for k, n in left.items()})
            offset = random.choice(sorted(running))
            running.pop(offset).set_result(None)
            left[lanes[offset]] -= 1
        await asyncio.sleep(0)
        assert len(runner.frontier) == len(lanes)
        safe.set_result(None)
        await asyncio.sleep(0)
        assert (len(runner.frontier), runner.bytes) == (0, 0)
        for lane in set(lanes):
            assert [offset for offset in started if lanes[offset] == lane] == [
                n for n, k in enumerate(lanes) if k == lane
            ]

    asyncio.run(scenario())
