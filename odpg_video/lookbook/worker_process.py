"""The worker entry point: executes pickled tasks from stdin, and writes pickled results to stdout.

The only argument is the PID of the parent process. Stdin is read only between tasks: on Windows, a pending read on a
piped stdin blocks a native library that inspects the standard handles while it loads (python/cpython#78961).
"""

import os
import pickle
import sys
import time
from contextlib import suppress
from threading import RLock, Thread

import psutil
from tqdm import tqdm

from odpg_video.lookbook.task_graph import execute_task

PARENT_POLL_INTERVAL_SECONDS = 0.2


def main() -> None:
    result_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Keep output from libraries out of `result_pipe`.
    tqdm.set_lock(RLock())  # The default lock is a semaphore, which Python reports as leaked when a worker is killed.
    # `os.getppid` would return the launcher of a Windows virtual environment.
    Thread(target=_exit_with_parent, args=(int(sys.argv[1]),), daemon=True).start()
    with suppress(EOFError, pickle.UnpicklingError, OSError):  # The parent has exited, and the pipes are closed.
        while True:
            pickle.dump(execute_task(pickle.load(sys.stdin.buffer)), result_pipe)
            result_pipe.flush()
    os._exit(0)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit immediately, even during a task, when the process `parent_pid` ends."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()
