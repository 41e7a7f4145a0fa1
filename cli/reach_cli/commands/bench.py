"""`reach bench`."""

import sys
from typing import Annotated, Any

from cyclopts import Parameter, validators

from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_rows


def bench(
    *,
    only: list[str] | None = None,
    seconds: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=600))] = 3,
    as_json: AsJson = False,
) -> None:
    """Measure throughput and latency on this machine, against a throwaway broker and an instant tool.

    Parameters
    ----------
    only
        A workload to run; may be repeated. By default: all.
    seconds
        How long each is measured.
    """
    import uvloop

    from reach_cli.bench.echo_tool import echo_tool
    from reach_cli.bench.fleet import Broker, enrol_fleet
    from reach_cli.bench.measurement import Plan
    from reach_cli.bench.throwaway import throwaway_broker
    from reach_cli.bench.workloads import WORKLOADS

    if unknown := set(only or ()) - WORKLOADS.keys():
        raise CommandError(f"there is no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    async def measure(broker: Broker, tool_url: str) -> list[dict[str, Any]]:
        agents, rows = await enrol_fleet(broker, tool_url), []
        for name in only or WORKLOADS:
            print(f"{WORKLOADS[name].title} ...", file=sys.stderr)
            found = await WORKLOADS[name].run(agents, Plan(seconds=seconds))
            latencies = {
                "p50_ms": found.p50_ms and round(found.p50_ms, 2),
                "p99_ms": found.p99_ms and round(found.p99_ms, 2),
            }
            rows.append({"workload": name, "calls_per_second": round(found.calls_per_second)} | latencies)
        return rows

    with echo_tool() as tool_url, throwaway_broker() as broker:
        rows = uvloop.run(measure(broker, tool_url))
    print_rows(rows, ("workload", "calls_per_second", "p50_ms", "p99_ms"), as_json, "")
