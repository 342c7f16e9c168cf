"""Kill lookbook runs at file operations, and assert that a rerun produces the expected files.

Usage: python -m tests.support.crash_injection rendering|migration CATALOGUE_DIRECTORY
Prints the number of killed runs.
"""

import itertools
import os
import random
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from odpg_video import Settings
from odpg_video.media.partial_files import PARTIAL_FILE_PREFIX
from tests.support import fake_lookbook
from tests.support.fake_lookbook import ROWS, read_directory_tree, run_lookbook

ROUND_COUNT = 16
MUTATION_AUDIT_EVENTS = ("os.rename", "os.remove")
FILE_AUDIT_EVENTS = (*MUTATION_AUDIT_EVENTS, "open", "os.mkdir")


def run_with_injected_crash(function, output_directory, crash_index, events):
    """Fork a call of `function` that is killed at the output's event `crash_index`; return whether it was killed."""
    if not (child_pid := os.fork()):
        operation_counter = itertools.count()

        def handle_audit_event(event, arguments):
            is_output_operation = event in events and str(output_directory) in str(arguments[0])
            is_cleanup = event == "os.remove" and PARTIAL_FILE_PREFIX in str(arguments[0])
            if is_output_operation and not is_cleanup and next(operation_counter) == crash_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(handle_audit_event)
        function()
        os._exit(0)
    return os.waitpid(child_pid, 0)[1] == signal.SIGKILL


def check_rendering(catalogue_directory, output_directory):
    """Kill runs that render, at seeded random file operations."""
    rng = random.Random(0)
    run_catalogue = partial(run_lookbook, catalogue_directory, [*ROWS, ROWS[0]])
    run_catalogue()
    expected_snapshot = read_directory_tree(output_directory)
    kill_count = 0
    for _ in range(ROUND_COUNT):
        shutil.rmtree(output_directory)
        # The second run has a different seed, so its videos must never be treated as up to date.
        for seed in (0, 1, 0):
            run_with_seed = partial(run_catalogue, Settings(seed=seed))
            crash_index = rng.randrange(130)
            kill_count += run_with_injected_crash(run_with_seed, output_directory, crash_index, FILE_AUDIT_EVENTS)
        run_catalogue()
        assert read_directory_tree(output_directory) == expected_snapshot
    return kill_count


def check_migration(catalogue_directory, output_directory):
    """Kill a run that restores, renames and archives a look and marks the posters, at each rename and deletion."""
    archive_directory = output_directory.with_suffix(".unpublished")
    with patch.object(fake_lookbook, "add_synthetic_mark_to_webp", bytes):
        run_lookbook(catalogue_directory, ROWS[:3])
        run_lookbook(catalogue_directory, ROWS[:1])
        shutil.rmtree(output_directory)
        run_lookbook(catalogue_directory, [ROWS[0], ROWS[3]])
    backups = {path: path.copy(f"{path}-backup") for path in (output_directory, archive_directory)}
    run_catalogue = partial(run_lookbook, catalogue_directory, [f"{ROWS[0]},Renamed", ROWS[1]])
    run_catalogue()
    expected_snapshot = read_directory_tree(output_directory)
    for crash_index in itertools.count():
        for path, backup_path in backups.items():
            shutil.rmtree(path)
            backup_path.copy(path)
        if not run_with_injected_crash(run_catalogue, output_directory, crash_index, MUTATION_AUDIT_EVENTS):
            break
        assert not run_catalogue().made
        assert read_directory_tree(output_directory) == expected_snapshot
        assert len(list(archive_directory.glob("looks/bob-coat*"))) == 1
        assert not run_lookbook(catalogue_directory, ROWS).made
    return crash_index


if __name__ == "__main__":
    fake_lookbook.install_fake_tasks()
    fake_lookbook.install_inline_executor()
    check_scenario = {"rendering": check_rendering, "migration": check_migration}[sys.argv[1]]
    print(check_scenario(Path(sys.argv[2]), Path(sys.argv[2]).with_name("book")))
