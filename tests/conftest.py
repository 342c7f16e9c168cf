import pytest

from odpg_video.utils.hub import fetch_encoders
from tests.support.command_runner import DANCE, run_command


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Redirect the cache, so that no test reads or writes the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ODPG_VIDEO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ODPG_VIDEO_CACHE_MB", raising=False)
        yield


@pytest.fixture(scope="session")
def downloaded_encoders():
    """Download the encoders first, so that the download notice is not part of a command's output."""
    fetch_encoders(print)


@pytest.fixture(scope="session")
def poses_file(tmp_path_factory):
    """Pose JSON of the first 0.5 s of the sample clip, written by the command under its default name."""
    directory = tmp_path_factory.mktemp("poses")
    result = run_command("poses", DANCE, "--end", 0.5, cwd=directory)
    assert (result.returncode, result.stdout, result.stderr) == (0, "dance-poses.json\n", "")
    return directory / "dance-poses.json"
