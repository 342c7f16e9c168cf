"""An executor on a Ray cluster. Inputs and results are sent with the tasks, so no shared file system is needed."""

import logging
import os
import re
import socket
import sys
from concurrent.futures import Future
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from odpg_video.errors import InputError, SetupError
from odpg_video.lookbook.local_executor import SMALL_MODELS_PER_GPU
from odpg_video.lookbook.task_graph import Task, TaskFailure, TaskResult, execute_task
from odpg_video.utils.cache import LIMIT_VARIABLE

CONNECT_TIMEOUT_SECONDS = 10
UV_RUN_VARIABLE = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
NODE_DIRECTORY_PREFIX = "odpg-input-"  # followed by the index of the source directory
NODE_DIRECTORY_PATTERN = re.compile(rf"""(?:[A-Z]:)?[/\\][^\s'"]*{NODE_DIRECTORY_PREFIX}(\d+)[/\\]""")


@dataclass(frozen=True)
class _FileBundle:
    """The content of a file, or of the files directly in a directory."""

    name: str
    directory_index: int  # identifies the source's parent directory on the driver
    files: dict[str, bytes]  # by path relative to that directory

    @classmethod
    def from_path(cls, path: Path, directory_index: int) -> _FileBundle:
        files = [file for file in path.iterdir() if file.is_file()] if path.is_dir() else [path]
        contents = {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in files}
        return cls(path.name, directory_index, contents)

    def unpack_files(self, temporary_directory: Path) -> Path:
        """Write the files under `temporary_directory`, and return the node's equivalent of the source path."""
        directory = temporary_directory / f"{NODE_DIRECTORY_PREFIX}{self.directory_index}"
        for relative_path, content in self.files.items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(content)
        return directory / self.name


class RayExecutor:
    """Connects to a running cluster. It never starts one, because Ray's defaults would open ports to the network."""

    def __init__(self, address: str, max_worker_count: int | None, has_large_model: bool) -> None:
        if find_spec("ray") is None:
            raise SetupError("--ray: Ray is not installed; run: pip install '.[ray]' in odpg-video's directory")
        _check_cluster_reachable(address)
        _disable_ray_uploads()
        import ray
        import torch

        self._ray = ray
        self._directory_indices: dict[Path, int] = {}
        self._max_worker_count = max_worker_count
        self._torch_thread_count = torch.get_num_threads()
        self._owns_connection = not ray.is_initialized()
        try:
            if self._owns_connection:
                ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
        except Exception as error:  # Ray raises unrelated exception types for network, version and token errors.
            cause = str(error).partition("\n")[0]
            raise SetupError(
                f"--ray {address}: cannot join this Ray cluster ({cause}); check it with `ray status`"
            ) from error
        self._gpu_fraction = (
            0 if not ray.cluster_resources().get("GPU") else 1 if has_large_model else 1 / SMALL_MODELS_PER_GPU
        )
        # `max_calls=0` reuses a process, with its loaded networks, across tasks. `run_task_graph` handles retries.
        self._remote_function = ray.remote(num_cpus=1, max_calls=0, max_retries=0)(_execute_remote_task)

    @property
    def worker_count(self) -> int:
        """`max_worker_count` if set; otherwise the cluster's current CPU count, which changes with its nodes."""
        return self._max_worker_count or max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def submit_task(self, task: Task) -> Future[TaskResult]:
        """Run `task` on the cluster, with each `Path` argument replaced by its content."""
        try:
            arguments = tuple(
                self._bundle_files(argument) if isinstance(argument, Path) else argument for argument in task.arguments
            )
        except OSError as error:
            future = Future[TaskResult]()
            future.set_result(TaskFailure(f"{error.filename}: {error.strerror}; check the path and its permissions"))
            return future
        remote_function = self._remote_function.options(num_gpus=self._gpu_fraction * task.uses_model)
        return remote_function.remote(replace(task, arguments=arguments), self._torch_thread_count).future()

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()

    def restore_source_paths(self, message: str) -> str:
        """Replace the nodes' temporary paths in a task's `message` with the paths of the original inputs."""
        return NODE_DIRECTORY_PATTERN.sub(self._format_source_directory, message)

    def _format_source_directory(self, match: re.Match[str]) -> str:
        directory = list(self._directory_indices)[int(match[1])]
        return f"{directory}{os.sep}" if directory.name else directory.anchor

    def _bundle_files(self, path: Path) -> _FileBundle:
        return _FileBundle.from_path(
            path, self._directory_indices.setdefault(path.parent, len(self._directory_indices))
        )


def _disable_ray_uploads() -> None:
    """Disable usage statistics, and the upload of the working directory that Ray performs under `uv run`."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ[UV_RUN_VARIABLE] = "0"
    # Ray copies the variable to a constant on import, which the caller may have triggered already.
    if ray_constants := sys.modules.get("ray._private.ray_constants"):
        setattr(ray_constants, UV_RUN_VARIABLE, False)


def _check_cluster_reachable(address: str) -> None:
    """Raise an error if `address` is malformed or accepts no TCP connection; `ray.init` would retry for minutes."""
    if address == "auto":
        return
    try:
        url = urlsplit(address if "//" in address else f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError
        socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
    except ValueError as error:
        raise InputError(f"--ray {address}: not an address; give HOST:PORT of a running cluster, or auto") from error
    except OSError as error:
        raise SetupError(
            f"--ray {address}: no cluster is reachable at this address; start one with `ray start --head`"
        ) from error


def _execute_remote_task(task: Task, torch_thread_count: int) -> TaskResult:
    """Unpack the file arguments of `task` and execute it."""
    import torch

    torch.set_num_threads(torch_thread_count)  # Match the driver, because rounding depends on the thread count.
    os.environ[LIMIT_VARIABLE] = "0"  # Disable the cache, so that no image stays on the node.
    with TemporaryDirectory() as directory:
        arguments = tuple(
            argument.unpack_files(Path(directory)) if isinstance(argument, _FileBundle) else argument
            for argument in task.arguments
        )
        return execute_task(replace(task, arguments=arguments))
