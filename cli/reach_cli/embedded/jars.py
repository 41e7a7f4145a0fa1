"""Kafka's jars, downloaded from a Maven repository and checked against the list in this package."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from reach_cli.embedded.cache import cache_folder, fill_once, report_progress
from reach_cli.embedded.errors import EmbeddedError

PIN_FILE = Path(__file__).with_name("kafka-jars.txt")
PARALLEL_DOWNLOADS = 8


@dataclass(frozen=True)
class Jar:
    group: str
    artifact: str
    version: str
    sha256: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    @property
    def repository_path(self) -> str:
        return "/".join([*self.group.split("."), self.artifact, self.version, self.filename])


def maven_url() -> str:
    from jgo.constants import MAVEN_CENTRAL_URL

    return (os.environ.get("REACH_MAVEN_URL") or str(MAVEN_CENTRAL_URL)).rstrip("/")


def install_kafka_jars() -> list[Path]:
    """Return Kafka's class path, downloading it first if need be."""
    pins = PIN_FILE.read_text()
    jars = [Jar(*line.split()) for line in pins.splitlines() if not line.startswith("#")]
    name = f"kafka-{jars[0].version}-{hashlib.sha256(pins.encode()).hexdigest()[:8]}"
    folder = fill_once(cache_folder() / name, lambda draft: _download(jars, draft))
    return [folder / jar.filename for jar in jars]


def _download(jars: list[Jar], folder: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    repository = maven_url()
    source = pooch.create(
        path=folder,
        base_url=repository,
        registry={jar.filename: f"sha256:{jar.sha256}" for jar in jars},
        urls={jar.filename: f"{repository}/{jar.repository_path}" for jar in jars},
        retry_if_failed=1,
    )
    # Unlike the conda installer, requests does not read SSL_CERT_FILE by itself.
    downloader = pooch.HTTPDownloader(chunk_size=1 << 16, verify=os.environ.get("SSL_CERT_FILE") or True)
    report_progress(f"Downloading Kafka {jars[0].version} into {folder.parent}")
    pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
    try:
        downloads = {pool.submit(source.fetch, jar.filename, downloader=downloader): jar for jar in jars}
        for count, download in enumerate(as_completed(downloads), 1):
            if error := download.exception():
                raise EmbeddedError(
                    f"Cannot download {downloads[download].filename}: {error}\n"
                    "Check the network, or set REACH_MAVEN_URL to a mirror of Maven Central."
                ) from error
            if count % 10 == 0 or count == len(jars):
                report_progress(f"  {count} of {len(jars)} jars")
    finally:
        pool.shutdown(cancel_futures=True)
