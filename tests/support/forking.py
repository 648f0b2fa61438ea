"""Real `geoblob` processes, forked from one that has done the imports. That saves two seconds a site."""

import multiprocessing
import os
import subprocess
import sys

from geoblob.cli.main import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "tests.support.warm_up"])


def _run(arguments, env, log, sabotage, error_log, input):
    if input:
        sys.stdin = open(input)  # noqa: SIM115 - for the life of the process
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in ((1, log), (2, error_log or log)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = ["geoblob", *arguments]
    if sabotage:
        sabotage()
    main()


class Forked:
    """Behaves like `subprocess.Popen`."""

    def __init__(self, arguments, env, log, sabotage=None, error_log=None, input=None):
        self._process = _context.Process(
            target=_run, args=(arguments, dict(env), log, sabotage, error_log, input), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("geoblob", timeout)
        return self.poll()
