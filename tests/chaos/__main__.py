"""Seeded chaos runs: python -m tests.chaos --seeds 1-20 --faults 25"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from benchmarks.processes import program
from benchmarks.seaweed import seaweedfs
from tests.chaos import deployments
from tests.chaos.history import is_in_doubt, is_refused
from tests.chaos.run import run
from tests.chaos.sabotage import SABOTAGES
from tests.support.machine import forget_own_settings, free_port

_SHOWN = 10


def seeds(text):
    first, _, last = text.partition("-")
    if not (chosen := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return chosen


def tally(entries):
    writes = [entry for entry in entries if entry.action != "read"]
    return {
        "acknowledged writes": sum(entry.status in (200, 201, 204) for entry in writes),
        "in doubt": sum(map(is_in_doubt, writes)),
        "refused": sum(map(is_refused, writes)),
        "refused by a lock": sum(entry.code == "locked" for entry in writes),
        "whole downloads": sum(entry.action == "read" and entry.status == 200 for entry in entries),
    }


def summary(faults, entries):
    return ", ".join(f"{count} {what}" for what, count in ({"faults": len(faults)} | tally(entries)).items())


def run_seed(seed, options, s3):
    folder, began = Path(tempfile.mkdtemp(prefix=f"geoblob-chaos-{seed}-")), time.monotonic()
    deployment = deployments.with_all_features if options.all_features else deployments.plain
    result = run(folder, seed, options.faults, SABOTAGES.get(options.sabotage), s3, deployment)
    verdict = f"FAILED with {len(result.violations)} violations, kept in {folder}" if result.violations else "ok"
    times = f"{time.monotonic() - began:.0f} s, of which {result.quiet_seconds:.0f} s quiet"
    print(f"seed {seed}: {verdict}; {summary(result.faults, result.entries)}; {times}")
    if result.violations:
        (folder / "violations.log").write_text("".join(f"{violation}\n" for violation in result.violations))
        print(*(f"    {violation}" for violation in result.violations[:_SHOWN]), sep="\n")
    else:
        shutil.rmtree(folder)
    return result


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Seeded chaos runs, each audited.")
    parser.add_argument("--seeds", type=seeds, default="1", help="one seed, or a range such as 1-20")
    parser.add_argument("--faults", type=int, default=25, help="for each seed")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break the product, to see the audit fail")
    parser.add_argument("--s3", action="store_true", help="keep both sites' blobs in SeaweedFS, on loopback")
    parser.add_argument("--all-features", action="store_true", help="S3, TLS, tokens, expiry, a third site and more")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    forget_own_settings()

    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(program("weed"), Path(folder), free_port)
        if options.s3 or options.all_features
        else nullcontext() as s3,
    ):
        results = [run_seed(seed, options, s3) for seed in options.seeds]
    faults = [str(fault) for result in results for fault in result.faults]
    entries = [entry for result in results for entry in result.entries]
    failed = sum(bool(result.violations) for result in results)
    print(f"\n{failed} of {len(results)} seeds failed; {summary(faults, entries)}")
    for kind, count in sorted(Counter(faults).items()):
        print(f"{count:6}  {kind}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
