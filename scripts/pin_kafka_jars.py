"""Rewrite the list of jars, with their SHA-256, that embedded Kafka runs from. Run it after changing ROOTS."""

import hashlib
from pathlib import Path

import jgo
import pooch

from reach_cli.embedded.jars import PIN_FILE, Jar, maven_url

# Kafka comes first, since its version names the cache entry. It brings no logging back end of its own.
ROOTS = ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"]
HEADER = "# Written by scripts/pin_kafka_jars.py: group, artifact, version, SHA-256."


def resolve_jars() -> list[Jar]:
    repository = maven_url()
    jars: dict[tuple[str, str], Jar] = {}
    # One root at a time: given several, jgo lets the managed versions of one override those of another.
    for root in ROOTS:
        for artifact in jgo.resolve(root, repositories={"central": repository}):
            content = Path(artifact.resolve()).read_bytes()
            jar = Jar(artifact.groupId, artifact.artifactId, artifact.version, hashlib.sha256(content).hexdigest())
            # jgo checks nothing, and may hand back a truncated file from its cache.
            published = Path(pooch.retrieve(f"{repository}/{jar.repository_path}.sha1", known_hash=None)).read_text()
            if hashlib.sha1(content).hexdigest() != published.split()[0]:
                raise SystemExit(f"{artifact.resolve()} differs from its published checksum. Delete it and run again.")
            jars.setdefault((jar.group, jar.artifact), jar)
    return list(jars.values())


def main() -> None:
    pooch.get_logger().setLevel("WARNING")
    lines = [f"{jar.group} {jar.artifact} {jar.version} {jar.sha256}" for jar in resolve_jars()]
    PIN_FILE.write_text("\n".join([HEADER, *lines, ""]))
    print(f"Pinned {len(lines)} jars in {PIN_FILE}")


if __name__ == "__main__":
    main()
