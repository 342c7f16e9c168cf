"""An executor with worker processes on this machine.

The workers are independent subprocesses: a crash in one does not affect the others and, unlike with `multiprocessing`,
the script that calls `make_lookbook` is not imported again.
"""

import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue

import psutil

from odpg_video.lookbook.task_graph import Task, TaskResult

WORKER_MEMORY_BYTES = 2_500_000_000
MAX_WORKER_COUNT = 16
SMALL_MODELS_PER_GPU = 4  # with the bundled model, a worker spends most of its time rendering drafts on the CPU
# PyTorch keeps the thread count of a single render, because its rounding depends on that count. Idle OpenMP threads
# must therefore sleep instead of spinning.
MULTI_WORKER_ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def count_gpus() -> int:
    from odpg_video.utils.cuda_devices import list_supported_gpus  # It imports PyTorch.

    return len(list_supported_gpus())


def get_default_worker_count(gpu_count: int, has_large_model: bool) -> int:
    """Return one worker per GPU for a large model; otherwise as many as the CPU cores, memory and GPUs allow."""
    if has_large_model:
        return max(gpu_count, 1)
    memory_limit = psutil.virtual_memory().available // WORKER_MEMORY_BYTES
    device_limit = SMALL_MODELS_PER_GPU * gpu_count or MAX_WORKER_COUNT
    return max(min(os.process_cpu_count() or 1, memory_limit, device_limit), 1)


class LocalExecutor:
    """A pool of lazily started workers, assigned to GPUs round-robin, with temporary files in `scratch_directory`."""

    def __init__(self, worker_count: int, scratch_directory: Path, gpu_count: int = 0) -> None:
        self.worker_count = worker_count
        self._thread_pool = ThreadPoolExecutor(worker_count)
        self._idle_workers = LifoQueue[_WorkerProcess]()
        cores_per_worker = max((os.process_cpu_count() or 1) // worker_count, 1)  # for rendering drafts
        thread_limits = MULTI_WORKER_ENVIRONMENT | {"PYTHON_CPU_COUNT": str(cores_per_worker)}
        environment = (thread_limits if worker_count > 1 else {}) | dict(os.environ)
        environment |= {"TMPDIR": str(scratch_directory.absolute()), "PYTHONPATH": os.pathsep.join(sys.path)}
        gpu_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")[:gpu_count]
        self._workers = [
            _WorkerProcess(
                environment | ({"CUDA_VISIBLE_DEVICES": gpu_ids[index % gpu_count]} if gpu_count > 1 else {})
            )
            for index in range(worker_count)
        ]
        for worker in reversed(self._workers):
            self._idle_workers.put(worker)

    def submit_task(self, task: Task) -> Future[TaskResult]:
        """Run `task` on the most recently used idle worker, blocking until a worker is idle."""
        worker = self._idle_workers.get()
        worker.ensure_started()
        return self._thread_pool.submit(self._run_on_worker, worker, task)

    def close(self) -> None:
        """Kill all workers, including busy ones."""
        for worker in self._workers:
            worker.kill_process()
        self._thread_pool.shutdown()
        for worker in self._workers:
            worker.close_pipes()

    def _run_on_worker(self, worker: _WorkerProcess, task: Task) -> TaskResult:
        try:
            return worker.run_task(task)
        finally:
            self._idle_workers.put(worker)


class _WorkerProcess:
    """A restartable subprocess that runs the `worker_process` module."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_started(self) -> None:
        """Start the process if it has not started or has exited."""
        if self._process is None or self._process.poll() is not None:
            self.close_pipes()
            command = [sys.executable, "-P", "-m", "odpg_video.lookbook.worker_process", str(os.getpid())]
            # With a new session, the SIGINT from Ctrl-C is delivered only to the parent.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment, start_new_session=True
            )

    def run_task(self, task: Task) -> TaskResult:
        """Send `task` to the process and wait for its result. On any exception, kill the process and re-raise."""
        assert self._process and self._process.stdin and self._process.stdout
        try:
            pickle.dump(task, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BaseException:
            self.kill_process()
            raise

    def kill_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close_pipes(self) -> None:
        """Close the pipes of a process that has exited."""
        if self._process:
            with suppress(OSError), self._process:
                self._process = None
