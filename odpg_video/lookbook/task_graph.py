"""Execution of a task graph. Each task runs once, and its result is freed when its dependents have completed."""

import pickle
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from odpg_video.errors import OdpgError

MAX_ATTEMPTS = 3  # per task, if its worker is lost
LOOKAHEAD_TASKS_PER_WORKER = 8  # bounds the number of results that accumulate while a slow task runs
WORKER_LOST_MESSAGE = (
    "its worker died three times, most likely for lack of memory; choose fewer --workers or a smaller --size"
)


@dataclass(frozen=True)
class PickledResult:
    """A result that stays serialized in the main process, which does not import the libraries that most results need.

    `data` comes only from the run's own worker processes.
    """

    data: bytes

    def deserialize_value(self) -> Any:
        return pickle.loads(self.data)


@dataclass(frozen=True)
class TaskFailure:
    """The result of a task that failed, or whose dependency failed."""

    cause: str


TaskResult = PickledResult | TaskFailure


@dataclass(frozen=True, eq=False)
class Task:
    """A deferred function call. Tasks are compared and hashed by identity."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # a `Task` is replaced by its result; a `Path` is an input that the worker reads
    uses_model: bool = False

    @property
    def dependencies(self) -> list[Task]:
        return list(dict.fromkeys(argument for argument in self.arguments if isinstance(argument, Task)))


class Executor(Protocol):
    """A pool of workers."""

    @property
    def worker_count(self) -> int: ...

    def submit_task(self, task: Task) -> Future[TaskResult]:
        """Run `execute_task(task)` on a worker. The future raises an exception only if the worker is lost."""


def execute_task(task: Task) -> TaskResult:
    """Call `task.function` with deserialized arguments; return the pickled result, or an exception as a failure."""
    try:
        arguments = (
            argument.deserialize_value() if isinstance(argument, PickledResult) else argument
            for argument in task.arguments
        )
        return PickledResult(pickle.dumps(task.function(*arguments), pickle.HIGHEST_PROTOCOL))
    except OdpgError as error:
        return TaskFailure(str(error))
    except MemoryError:
        return TaskFailure("out of memory; choose fewer --workers or a smaller --size")
    except Exception as error:  # Return a TaskFailure, so that tasks that do not depend on `task` still run.
        return TaskFailure(f"unexpected {error!r}; render this look by itself to see where it arises")


def run_task_graph(target_tasks: Sequence[Task], executor: Executor) -> Iterator[tuple[Task, TaskResult]]:
    """Yield each of `target_tasks` with its result, in completion order.

    Tasks are scheduled in the order of `target_tasks`. A failure propagates to all dependents of the failed task.
    """
    scheduler = _TaskScheduler(target_tasks)
    attempt_counts = Counter[Task]()
    running_tasks: dict[Future[TaskResult], Task] = {}
    while scheduler.pending_tasks or running_tasks:
        worker_count = executor.worker_count
        idle_count = max(worker_count - len(running_tasks), 0)
        for task in scheduler.get_ready_tasks(LOOKAHEAD_TASKS_PER_WORKER * worker_count)[:idle_count]:
            running_tasks[executor.submit_task(scheduler.start_task(task))] = task
        for future in wait(running_tasks, return_when=FIRST_COMPLETED).done:
            task = running_tasks.pop(future)
            attempt_counts[task] += 1
            if future.exception() is None:
                yield from scheduler.complete_task(task, future.result())
            elif attempt_counts[task] < MAX_ATTEMPTS:
                scheduler.requeue_task(task)
            else:
                yield from scheduler.complete_task(task, TaskFailure(WORKER_LOST_MESSAGE))


class _TaskScheduler:
    """Tracks the pending tasks, their dependents, and the results that dependents still require."""

    def __init__(self, target_tasks: Sequence[Task]) -> None:
        self.pending_tasks = OrderedDict[Task, None]()  # an ordered set, in topological order
        self._target_tasks = set(target_tasks)
        self._results = dict[Task, PickledResult]()
        self._dependents: dict[Task, dict[Task, None]] = defaultdict(dict)
        for task in target_tasks:
            self._add_task(task)

    def get_ready_tasks(self, lookahead_count: int) -> list[Task]:
        """Return those of the first `lookahead_count` pending tasks whose dependencies have completed."""
        return [
            task
            for task in islice(self.pending_tasks, lookahead_count)
            if all(dependency in self._results for dependency in task.dependencies)
        ]

    def start_task(self, task: Task) -> Task:
        """Remove `task` from the pending tasks, and return a copy with its dependencies replaced by their results."""
        del self.pending_tasks[task]
        arguments = tuple(
            self._results[argument] if isinstance(argument, Task) else argument for argument in task.arguments
        )
        return Task(task.function, arguments, task.uses_model)

    def requeue_task(self, task: Task) -> None:
        """Put `task` first among the pending tasks, unless its result is no longer required."""
        if task in self._target_tasks or self._dependents[task]:
            self.pending_tasks[task] = None
            self.pending_tasks.move_to_end(task, last=False)

    def complete_task(self, task: Task, result: TaskResult) -> Iterator[tuple[Task, TaskResult]]:
        """Store `result`, or propagate it to all dependents if it is a failure; yield the completed target tasks."""
        self._release_task(task)
        if task in self._target_tasks:
            yield task, result
        if isinstance(result, TaskFailure):
            while self._dependents[task]:
                yield from self.complete_task(next(iter(self._dependents[task])), result)
        elif self._dependents[task]:
            self._results[task] = result

    def _add_task(self, task: Task) -> None:
        """Add the dependencies of `task` recursively, and then `task`."""
        if task not in self.pending_tasks:
            for dependency in task.dependencies:
                self._dependents[dependency][task] = None
                self._add_task(dependency)
            self.pending_tasks[task] = None

    def _release_task(self, task: Task) -> None:
        """Remove `task` from the graph and, recursively, each dependency that has no other dependent."""
        self.pending_tasks.pop(task, None)
        for dependency in task.dependencies:
            self._dependents[dependency].pop(task, None)
            if not self._dependents[dependency]:
                self._results.pop(dependency, None)
                self._release_task(dependency)
