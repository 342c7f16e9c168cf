"""Tests of the task scheduler, local worker processes, and a two-node Ray cluster on the loopback address."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import InputError, OdpgError, make_lookbook
from odpg_video.lookbook.local_executor import LocalExecutor
from odpg_video.lookbook.ray_executor import RayExecutor
from odpg_video.lookbook.task_graph import WORKER_LOST_MESSAGE, Task, TaskFailure, run_task_graph
from tests.support.fake_lookbook import NO_PERSON_RED_VALUE, InlineExecutor, read_directory_tree, write_solid_image

PYTHONPATH_ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(sys.path)}


def compute_sum(value, *dependency_results):
    if value < 0:
        raise InputError("negative")
    return value + sum(dependency_results)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 9), st.lists(st.integers(0, 99), max_size=3)), min_size=1, max_size=40))
def test_run_task_graph_returns_each_target_result_and_runs_no_task_twice(task_specs):
    tasks = []
    expected_results = {}
    for value, dependency_indices in task_specs:
        dependencies = [tasks[index % len(tasks)] for index in dependency_indices if tasks]
        tasks.append(Task(compute_sum, (value, *dependencies)))
        dependency_values = [expected_results[dependency] for dependency in dependencies]
        expected_results[tasks[-1]] = None if value < 0 or None in dependency_values else value + sum(dependency_values)
    target_tasks = [task for task in tasks if not any(task in other.dependencies for other in tasks)]
    executor = InlineExecutor()
    results = [
        (task, None if isinstance(result, TaskFailure) else result.deserialize_value())
        for task, result in run_task_graph(target_tasks, executor)
    ]
    assert len(results) == len(target_tasks) and dict(results) == {
        task: expected_results[task] for task in target_tasks
    }
    assert len(executor.executed_function_names) <= len(tasks)


def test_run_task_graph_frees_intermediate_results():
    live_results = weakref.WeakValueDictionary()
    live_counts = []

    class ResultCountingExecutor(InlineExecutor):
        def submit_task(self, task):
            future = super().submit_task(task)
            live_results[len(self.executed_function_names)] = future.result()
            live_counts.append(len(live_results))
            return future

    shared_task = Task(compute_sum, (1,))
    target_tasks = [Task(compute_sum, (0, shared_task, Task(compute_sum, (number,)))) for number in range(500)]
    results = run_task_graph(target_tasks, ResultCountingExecutor())
    assert sum(result.deserialize_value() for _, result in results) == sum(range(1, 501))
    assert max(live_counts) < 30


def test_local_executor_isolates_crashes_exceptions_and_stdout(tmp_path):
    crash_code = "import os; os.kill(os.getpid(), 9)"
    marker_path = str(tmp_path / "crashed")
    crash_once_code = f"import os\nif not os.path.exists({marker_path!r}):\n os.mkdir({marker_path!r}); {crash_code}"
    target_tasks = [
        Task(exec, (crash_code,)),
        Task(exec, (crash_once_code,)),
        Task(print, ("noise",)),
        Task(divmod, (1, 0)),
        Task(pow, (2, 5)),
    ]
    with closing(LocalExecutor(2, tmp_path)) as executor:
        results = dict(run_task_graph(target_tasks, executor))
    crash_result, retry_result, print_result, exception_result, normal_result = (results[task] for task in target_tasks)
    assert crash_result == TaskFailure(WORKER_LOST_MESSAGE) and "ZeroDivisionError" in exception_result.cause
    assert [result.deserialize_value() for result in (retry_result, print_result, normal_result)] == [None, None, 32]


def test_local_executor_assigns_gpus_round_robin(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    expression = "__import__('time').sleep(0.2) or __import__('os').environ['CUDA_VISIBLE_DEVICES']"
    with closing(LocalExecutor(2, tmp_path, gpu_count=2)) as executor:
        futures = [executor.submit_task(Task(eval, (expression,))) for _ in range(2)]
        assert [future.result().deserialize_value() for future in futures] == ["3", "5"]


def test_worker_does_not_read_stdin_during_task():
    """On Windows, a pending read on a piped stdin blocks the loading of native libraries."""
    task_read_descriptor, task_write_descriptor = os.pipe()
    command = [sys.executable, "-m", "odpg_video.lookbook.worker_process", str(os.getpid())]
    with (
        os.fdopen(task_read_descriptor, "rb") as task_reader,
        os.fdopen(task_write_descriptor, "wb", buffering=0) as task_writer,
        subprocess.Popen(command, stdin=task_reader, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as worker,
    ):
        try:
            pickle.dump(Task(exec, ("import time; print('started', flush=True); time.sleep(600)",)), task_writer)
            assert b"started\n" in worker.stderr
            pickle.dump(Task(pow, (2, 5)), task_writer)
            time.sleep(0.5)
            assert select.select([task_reader], [], [], 0)[0], "a thread consumed the second task"
        finally:
            worker.kill()


def test_busy_worker_exits_when_parent_is_killed(tmp_path):
    script = """
import pathlib
from odpg_video.lookbook.local_executor import LocalExecutor
from odpg_video.lookbook.task_graph import Task
executor = LocalExecutor(1, pathlib.Path())
executor.submit_task(Task(exec, ("import os, time; print(os.getpid(), flush=True); time.sleep(600)",))).result()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, cwd=tmp_path) as parent:
        worker = psutil.Process(int(parent.stderr.readline()))
        parent.send_signal(signal.SIGKILL)  # The parent remains a zombie until the `with` block ends.
        for _ in range(600):
            try:
                if worker.status() == psutil.STATUS_ZOMBIE:
                    return
            except psutil.NoSuchProcess:
                return
            time.sleep(0.05)
    worker.kill()
    pytest.fail("the worker is still running 30 s after its parent was killed")


@pytest.mark.parametrize(
    ("address", "message_pattern"), [("local", "not an address"), ("127.0.0.1:{port}", "no cluster")]
)
def test_ray_executor_rejects_invalid_or_unreachable_address(address, message_pattern):
    pytest.importorskip("ray")
    with socket.socket() as non_listening_socket, pytest.raises(OdpgError, match=message_pattern):
        non_listening_socket.bind(("127.0.0.1", 0))
        RayExecutor(address.format(port=non_listening_socket.getsockname()[1]), None, False)


def test_ray_executor_uploads_no_working_directory_under_uv_run(monkeypatch):
    ray = pytest.importorskip("ray")  # This import precedes the executor's, as in a caller that uses Ray itself.
    from ray._private import ray_constants, worker
    from ray._private.runtime_env import uv_runtime_env_hook

    runtime_environments = []
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "odpg-video"])
    monkeypatch.setattr(ray, "cluster_resources", dict)
    monkeypatch.setattr(
        ray, "init", lambda *_, **__: runtime_environments.append(worker._maybe_modify_runtime_env({}, False))
    )
    assert "working_dir" in worker._maybe_modify_runtime_env({}, False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        RayExecutor(f"127.0.0.1:{server.getsockname()[1]}", None, False)
    assert runtime_environments == [{}]
    assert os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"


@pytest.mark.slow
def test_ray_cluster_output_matches_local_output_after_node_loss(catalogue_directory, executor, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    write_solid_image(catalogue_directory / "people/eve.png", NO_PERSON_RED_VALUE)
    monkeypatch.chdir(tmp_path)
    make_lookbook(catalogue_directory.name, "local_output")
    # Without this file, Ray's head node queries the cloud providers' metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    (tmp_path / "crash_trigger").touch()
    isolation_environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": str(tmp_path),
    }
    environment = os.environ | PYTHONPATH_ENVIRONMENT | isolation_environment
    environment["CRASH_TRIGGER_PATH"] = str(tmp_path / "crash_trigger")
    command = [sys.executable, "-m", "tests.support.ray_cluster", catalogue_directory.name, "ray_output"]
    subprocess.run(command, env=environment, check=True)
    assert (tmp_path / "crash_triggered").exists()
    assert read_directory_tree(Path("ray_output")) == read_directory_tree(Path("local_output"))
