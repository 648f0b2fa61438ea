"""Child processes that do not outlive their parent."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def spawn(command: Sequence[str], stop_signal: signal.Signals, **options: Any) -> subprocess.Popen[bytes]:
    """Start a child process.

    On Linux the child gets `stop_signal` when the calling thread ends, even by `kill -9`.

    It runs in a session of its own, so that Ctrl-C reaches only the parent, which stops its children in order.
    """
    options["preexec_fn"] = lambda: end_with_parent(stop_signal)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)


def end_with_parent(stop_signal: signal.Signals) -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, stop_signal.value)


def stop(process: subprocess.Popen[bytes], stop_signal: signal.Signals, timeout: float = 30) -> None:
    process.send_signal(stop_signal)
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does. A shell starts background jobs with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
