"""Settings files in the encodings and notations that editors and users produce."""

from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from odpg_video.errors import InputError
from odpg_video.settings import Settings

TEXT = "size: 1080x1920\nstart: 1.5\nend: 1:30\nfps: 29.97\nseed: 010\nbackground: #FF8800\npose: openpose\n"
EXPECTED_VALUES = {
    "size": (1080, 1920),
    "start": 1.5,
    "end": 90,
    "fps": Fraction(30000, 1001),
    "seed": 10,
    "background": (255, 136, 0),
    "pose": "openpose",
}


def load_settings(directory, text, encoding="utf-8"):
    (directory / "look.yaml").write_bytes(text.encode(encoding))
    return Settings.load(directory / "look.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.upper(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "  # a note, café\n\n"),
        TEXT.replace(": ", ': "').replace("\n", ' "\n'),
        f"---\n{TEXT}steps:\nmodel: null # for now\n...\n",
    ],
)
def test_load_is_independent_of_encoding_and_notation(tmp_path, text, encoding):
    assert dict(load_settings(tmp_path, text, encoding)) == dict(Settings()) | EXPECTED_VALUES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\nSeed: 2", "line 2: seed is set twice"),
        ("sede: 1", "sede is not a setting"),
        ("start: 1,5", "start is '1,5'"),
        ("interpolate: yes", "interpolate is 'yes'"),
        ("size:512", "holds no settings"),
        ("seed: 1\n\tfps: 2", "line 2"),
        ("seed: 1\n---\nseed: 2", "line 2"),
        ("seed: !!python/object/apply:os.getpid []", "seed is"),
    ],
)
def test_load_rejects_ambiguous_text_with_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"look\.yaml: .*{cause}"):
        load_settings(tmp_path, text)


def test_load_rejects_legacy_encoding_and_missing_file(tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        load_settings(tmp_path, "with: café.jpg", "cp1252")
    with pytest.raises(InputError, match="No such file"):
        Settings.load(tmp_path / "other.yaml")


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([name.rstrip("_") for name in Settings.model_fields]),
    st.text("019.,:/x-e[]{}&*?#~' \na", max_size=8),
)
def test_load_accepts_any_value_or_rejects_it_in_one_line(tmp_path, name, value):
    try:
        assert isinstance(load_settings(tmp_path, f"{name}: {value}"), Settings)
    except InputError as error:
        assert "\n" not in str(error)
