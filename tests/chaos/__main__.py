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
from tests.chaos.history import NOTES, is_in_doubt, is_refused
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
    writes = [entry for entry in entries if entry.action not in ("read", *NOTES)]
    return {
        "acknowledged writes": sum(entry.status in (200, 201, 204) for entry in writes),
        "in doubt": sum(map(is_in_doubt, writes)),
        "refused": sum(map(is_refused, writes)),
        "refused by a lock": sum(entry.code == "locked" for entry in writes),
        "claims of a copy": sum(entry.copies is not None for entry in entries),
        "whole downloads": sum(entry.action == "read" and entry.status == 200 for entry in entries),
    }


def summary(faults, entries):
    return ", ".join(f"{count} {what}" for what, count in ({"faults": len(faults)} | tally(entries)).items())


def run_seed(seed, options, s3):
    folder, began = Path(tempfile.mkdtemp(prefix=f"geoblob-chaos-{seed}-")), time.monotonic()
    result = run(folder, seed, options.faults, SABOTAGES.get(options.sabotage), s3, options.deployment)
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
    kinds = parser.add_mutually_exclusive_group()
    for flag, deployment, help in (
        ("--all-features", deployments.with_all_features, "S3, TLS, tokens, expiry, a third site and more"),
        ("--small-disks", deployments.with_small_disks, "mount a disk for each site, and fill it; needs root"),
    ):
        kinds.add_argument(flag, action="store_const", dest="deployment", const=deployment, help=help)
    parser.set_defaults(deployment=deployments.plain)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    forget_own_settings()

    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(program("weed"), Path(folder), free_port)
        if options.s3 or options.deployment is deployments.with_all_features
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
