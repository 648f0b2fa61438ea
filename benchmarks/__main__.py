"""python -m benchmarks [SCENARIO...]"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.bench import Bench
from benchmarks.figures import Results, describe_machine

_NAMES = """
    copying copying.far copying.minio copying.minio_far link uploads latency latency.busy commands many_blobs
    many_rows bulk moving_in watching failover upgrade footprint buckets bucket_copies bucket_copies.memory bandwidth
    s3 s3.rclone s3.memory versions lfs audit events
"""


def _measure_for(name: str) -> Callable[..., None]:
    """`a.b` is the function `measure_b` of the module `a`."""
    module, _, variant = name.partition(".")
    function: Callable[..., None] = getattr(
        import_module(f"benchmarks.scenarios.{module}"), f"measure_{variant}".rstrip("_")
    )
    return function


SCENARIOS = {name.replace(".", "_"): _measure_for(name) for name in _NAMES.split()}
SCENARIOS["bulk_unanalyzed"] = partial(SCENARIOS["bulk"], statistics=False)
_RESULTS = Path(__file__).with_name("results.json")
_CHART = Path(__file__).parents[1] / "docs/performance.svg"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark", description="Runs geoblob beside rsync, rclone and MinIO."
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {', '.join(SCENARIOS)}")
    parser.add_argument("--runs", type=int, default=3, help="of each measurement (default: 3)")
    parser.add_argument("--dir", type=Path, help="where to work; workloads stay there (default: a temporary folder)")
    parser.add_argument("--save", action="store_true", help="update benchmarks/results.json and the chart")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {', '.join(SCENARIOS)}")
    if options.runs < (3 if options.save else 1):
        parser.error("--runs must be at least 1, and at least 3 with --save")

    print(machine := describe_machine())
    with tempfile.TemporaryDirectory(prefix="geoblob-benchmark-") as temporary:
        (folder := (options.dir or Path(temporary)).absolute()).mkdir(parents=True, exist_ok=True)
        for name in options.scenarios or SCENARIOS:
            print(f"\n{name}")
            before = psutil.cpu_times()
            SCENARIOS[name](bench := Bench(folder, options.runs))
            after = psutil.cpu_times()
            stolen = (after.steal - before.steal) / (sum(after) - sum(before))
            bench.report("processor time that the host gave to other machines", "%", 100 * stolen)
            for role, size in sorted(bench.peak_memory.items()):
                bench.report(f"peak memory of one process of the {role}", "MB", size / 1e6, under=250)
            if options.save:
                _save(machine, name, bench)


def _save(machine: str, scenario: str, bench: Bench) -> None:
    """Figures from another machine are dropped, so that the file never mixes two."""
    saved = Results.model_validate_json(_RESULTS.read_text()) if _RESULTS.exists() else None
    results = saved if saved and saved.machine == machine else Results(machine=machine)
    results.scenarios[scenario] = bench.figures
    _RESULTS.write_text(results.model_dump_json(indent=1, exclude_none=True) + "\n")
    if scenario == "copying":
        chart.draw(bench.figures, _CHART)


if __name__ == "__main__":
    main()
