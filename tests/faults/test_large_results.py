"""A 200 MB result, and expiry, in a folder and in a real S3 server."""

import asyncio
import hashlib
import json
import os
import subprocess
import time
import urllib.request
from contextlib import suppress

import obstore
import pytest
from aiohttp import web

from reach_cli.embedded import conda
from tests.harness.cluster import free_port
from tests.harness.waiting import until

pytestmark = pytest.mark.faults
MB = 1 << 20
BLOCK = os.urandom(MB)
LARGE = {"text": "x" * 600_000}


@pytest.fixture(scope="module")
def s3_settings(tmp_path_factory):
    """seaweedfs on loopback. The keys matter: without any, an S3 client asks the cloud's metadata service."""
    folder = tmp_path_factory.mktemp("seaweedfs")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    owner = {"name": "reach", "credentials": [{"accessKey": "test", "secretKey": "test-secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [owner]}))
    options = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "dir": folder}
    options |= {"s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0, "volume.max": 32}
    options |= {"master.volumeSizeLimitMB": 256, "volume.minFreeSpace": "100MiB"}
    command = [conda.install("seaweedfs") / "bin" / "weed", "server", *(f"-{k}={v}" for k, v in options.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    log = folder / "log"
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
        try:
            give_up = time.monotonic() + 60
            while not make_bucket(endpoint, ports["filer.port"]):
                assert server.poll() is None and time.monotonic() < give_up, log.read_text()[-2000:]
                time.sleep(0.1)
            yield {
                "AWS_ENDPOINT": endpoint,
                "AWS_ALLOW_HTTP": "true",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test-secret",
            }
        finally:
            server.kill()


def make_bucket(endpoint, filer_port):
    with suppress(OSError):
        urllib.request.urlopen(f"{endpoint}/healthz", timeout=2)
        folder = urllib.request.Request(f"http://127.0.0.1:{filer_port}/buckets/reach/", method="POST")
        return urllib.request.urlopen(folder, timeout=2)
    return None


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    """The cluster's settings for a blob store, and a function that lists what is in it."""
    if request.param == "folder":
        return {}, lambda: [path for path in (tmp_path / "blobs").rglob("*") if path.is_file()]
    settings, url = request.getfixturevalue("s3_settings"), f"s3://reach/{tmp_path.name}"
    config = {name.lower(): value for name, value in settings.items() if name != "AWS_ALLOW_HTTP"}
    bucket = obstore.store.from_url(url, config=config, client_options={"allow_http": True})
    return settings | {"blob_url": url}, lambda: obstore.list(bucket).collect()


async def two_hundred_megabytes(visit):
    response = web.StreamResponse()
    await response.prepare(visit.request)
    for _ in range(200):
        await response.write(BLOCK)
    return response


async def test_200_mb_pass_without_being_held(own_scene, store):
    scene = await own_scene(**store[0])
    agent, other, processes = await scene.agent(), await scene.agent(), scene.cluster.processes
    before = [process.memory for process in processes]
    peaks, expected = list(before), hashlib.sha256()
    for _ in range(200):
        expected.update(BLOCK)

    async def watch():
        while True:
            peaks[:] = [max(peak, process.memory) for peak, process in zip(peaks, processes, strict=True)]
            await asyncio.sleep(0.005)

    scene.exits.callback(asyncio.create_task(watch()).cancel)
    for effect in ("read", "write"):  # one is stored by the stream processor, the other by the edge
        tool = await scene.tool(two_hundred_megabytes, effect=effect, timeout_ms=120_000)
        ref = (await agent.outcome(await agent.submit(tool), wait=120))["result_ref"]
        received = hashlib.sha256()
        async with scene.http.get(ref["url"], headers=agent.headers) as response:
            async for chunk in response.content.iter_any():
                received.update(chunk)
        assert (ref["size"], ref["sha256"], received.digest()) == (200 * MB, expected.hexdigest(), expected.digest())
        assert (await other.get(ref["url"])).code == "not_found"
    growth = [round((peak - start) / MB) for peak, start in zip(peaks, before, strict=True)]
    print(f"growth of the edge and the stream processor: {growth} MB")
    assert max(growth) < 100


async def test_blobs_expire_with_their_call_or_batch(own_scene, store):
    settings, stored = store
    scene = await own_scene(call_retention="3s", **settings)
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    call_id = await agent.submit(tool, LARGE)
    url = (await agent.outcome(call_id, wait=60))["result_ref"]["url"]
    assert len(stored()) == 2 and (await agent.get(url)).json == LARGE
    batch = await (await agent.connect()).batch(tool.name, [LARGE, {}])
    await batch
    assert [item.data async for item in batch.items()] == [LARGE, {}]
    await until(lambda: not stored(), timeout=30, interval=0.2)
    for path in (url, f"/v1/calls/{call_id}", f"/v1/batches/{batch.batch_id}"):
        assert (await agent.get(path)).code == "not_found"
