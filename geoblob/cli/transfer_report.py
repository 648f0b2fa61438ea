"""Printing how a copy of files went."""

import typer

from geoblob.cli.output import print_json, say, warn
from geoblob.client.transfer import TransferReport
from shared.units import count_of, format_size


def print_report(report: TransferReport, verb: str, *more: str) -> None:
    for folder in report.left_out:
        warn(f"{folder}: The files of a geoblob site there, such as its secrets and its store.", "Left out: ")
    for failure in report.failures:
        warn(f"{failure.name}: {failure.reason}", "Not copied: ")
    parts = [f"{verb} {count_of(report.copied, 'file')} ({format_size(report.bytes)})"]
    parts += [f"{report.unchanged:,} unchanged"] if report.unchanged else []
    parts += [f"{report.unchecked:,} checked by size only"] if report.unchecked else []
    parts += more
    parts += [f"{len(report.failures):,} not copied"] if report.failures else []
    say(", ".join(parts) + ".")


def finish(report: TransferReport, verb: str, json: bool, *more: str, is_whole: bool = True) -> None:
    if json:
        print_json(report)
    else:
        print_report(report, verb, *more)
    raise typer.Exit(1 if report.failures or not is_whole else 0)
