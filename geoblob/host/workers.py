"""Running several processes of a site on one socket, and replacing one that ends."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import structlog

from geoblob.host import children
from shared.wire.errors import GeoblobError

Work = Callable[[Callable[[], None]], None]
"""Runs until SIGTERM. It is given the function to call once it is serving."""

_PAUSE_BEFORE_RESTART = 1
_STOP_WITHIN = 30

log = structlog.get_logger()


def supervise(count: int, work: Work) -> None:
    """Run until this process is interrupted. The first worker starts alone, so a wrong setting is reported once."""
    workers: list[BaseProcess] = []
    try:
        _start(work, workers)
        while True:
            try:
                while len(workers) < count:
                    _start(work, workers)
                wait([worker.sentinel for worker in workers])
            except GeoblobError as error:
                if not any(worker.is_alive() for worker in workers[:-1]):  # clients would hang on the open port
                    raise
                log.error("a worker cannot start", detail=error.detail)
            for ended in [worker for worker in workers if not worker.is_alive()]:
                log.warning("a worker has ended", pid=ended.pid, status=ended.exitcode, next="another takes its place")
                workers.remove(ended)
            time.sleep(_PAUSE_BEFORE_RESTART)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(_STOP_WITHIN)
            worker.kill()


def _start(work: Work, workers: list[BaseProcess]) -> None:
    """Fork one, and wait until it serves. Raises what keeps it from that."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    with ours:
        with theirs:
            (worker := context.Process(target=_run, args=(work, theirs))).start()
            workers.append(worker)
        try:
            failure = ours.recv()
        except EOFError:
            failure = "internal_error", "A worker ended as it started; see the log."
    if failure:
        raise GeoblobError(*failure)


def _run(work: Work, to_parent: Connection) -> None:
    os.setsid()  # Ctrl-C reaches only the parent, which stops its workers before their database
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # until the server takes it over
    children.end_with_parent(signal.SIGTERM)
    try:
        work(lambda: to_parent.send(None))
    except GeoblobError as error:
        to_parent.send((error.code, error.detail))
        sys.exit(1)
