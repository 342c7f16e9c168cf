"""Tests of catalogue parsing, path resolution and output file names."""

import shutil
import unicodedata
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import CatalogueError, InputError, Settings, make_lookbook
from odpg_video.lookbook.catalogue import read_catalogue
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.lookbook.fingerprints import assign_file_stems
from odpg_video.motion.procedural.keyframes import BuiltIn
from odpg_video.settings import Scene
from tests.support.command_runner import ROOT, run_command
from tests.support.fake_lookbook import write_solid_image

PLAIN_CSV = (
    "person,garment,motion,name,end\npeople/Zoë.png,garments/tee.png,sway,Été,1.5\npeople/ann.png,none,catwalk,,\n"
)
CSV_VARIANTS = {
    "plain": PLAIN_CSV.encode(),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "Excel on Windows": PLAIN_CSV.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "Excel in Germany": ("sep=;\n" + PLAIN_CSV.replace(",", ";").replace("1.5", "1,5")).encode("cp1252"),
    "Unicode text": PLAIN_CSV.replace(",", "\t").encode("utf-16"),
    "old Mac": PLAIN_CSV.replace("\n", "\r").encode(),
    "macOS accents": PLAIN_CSV.replace("Zoë", unicodedata.normalize("NFD", "Zoë")).encode(),
    "header case": PLAIN_CSV.replace("person,garment,motion", " Person , GARMENT,Motion*").encode(),
    "title": ("Spring; summer, 2027\n,,,,\n" + PLAIN_CSV).encode(),
    "empty rows and columns": "".join(f",{line},,\n,,,\n\n" for line in PLAIN_CSV.splitlines()).encode(),
    "quoted": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in PLAIN_CSV.splitlines()).encode(),
    "header again, total and footnote": (
        PLAIN_CSV + PLAIN_CSV.split("\n")[0] + "\n,,,Total,1.5\nExported today"
    ).encode(),
    "another case": PLAIN_CSV.replace("people/ann.png,none,catwalk", "People/ANN.PNG,None,Catwalk").encode(),
    "full Windows path": PLAIN_CSV.replace("garments/tee.png", '"""C:\\Users\\me\\garments\\tee.png"""').encode(),
}


def write_and_read_catalogue(directory, data, base_settings=None):
    (directory / "looks.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_catalogue(directory / "looks.csv", base_settings or Settings())


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_to_identical_entries(catalogue_directory, variant):
    write_solid_image(catalogue_directory / "people/Zoë.png", 1)
    catalogue = write_and_read_catalogue(catalogue_directory, CSV_VARIANTS[variant])
    assert not catalogue.problems
    fields = [
        (entry.name, entry.person, entry.garment, entry.motion, entry.settings.end) for entry in catalogue.entries
    ]
    assert fields == [
        ("Été", catalogue_directory / "people/Zoë.png", catalogue_directory / "garments/tee.png", BuiltIn.SWAY, 1.5),
        ("ann-catwalk", catalogue_directory / "people/ann.png", None, BuiltIn.CATWALK, None),
    ]


def test_sample_catalogue_has_no_problems_or_notices():
    catalogue = read_catalogue(ROOT / "samples/catalogue.csv", Settings())
    assert (len(catalogue.entries), catalogue.problems, catalogue.notices) == (4, [], [])


def test_settings_precedence_is_cell_then_config_then_options(catalogue_directory):
    (catalogue_directory / "people/big.yaml").write_text("size: 1024\nseed: 2\nback: bob.png")
    header = "person,garment,motion,Garment type,with,background,seed,compare,config,price\n"
    rows = "people/ann.png,garments/tee.png,sway,Top,garments\\coat.png,people\\bob.png,3.0,TRUE,people/big.yaml,9\n"
    catalogue = write_and_read_catalogue(
        catalogue_directory, header + rows + "people/ann.png,none,sway", Settings(size=256, background="studio", end=2)
    )
    first_settings, second_settings = (entry.settings for entry in catalogue.entries)
    assert (first_settings.size[1], first_settings.seed, first_settings.end) == (1024, 3, 2)
    assert (first_settings.garment_type, first_settings.compare) == ("top", True)
    assert first_settings.with_ == catalogue_directory / "garments/coat.png"
    assert first_settings.back == first_settings.background == catalogue_directory / "people/bob.png"
    assert (second_settings.size[1], second_settings.background, second_settings.with_) == (256, Scene.STUDIO, None)
    assert len(catalogue.notices) == 1 and "price" in catalogue.notices[0]


def test_garment_option_columns_are_parsed(catalogue_directory):
    header = "person;garment;motion;Garment Fit;--length-scale;Tuck;cloth type;garment_type\n"
    catalogue = write_and_read_catalogue(
        catalogue_directory, header + "people/ann.png;garments/coat.png;sway;Loose;1,125;In;Denim;Outerwear"
    )
    expected = Settings(
        garment_fit="loose", length_scale=1.125, tuck="in", cloth_type="denim", garment_type="outerwear"
    )
    assert (catalogue.entries[0].settings, catalogue.notices) == (expected, [])


@pytest.mark.parametrize(
    "column",
    ["fit", "length", "fabric", "garment_id", "garment_fits", "garment_size", "clothing_type", "length_sale", "tucks"],
)
def test_product_data_column_is_ignored(catalogue_directory, column):
    text = f"person,garment,motion,{column}\npeople/ann.png,garments/tee.png,sway,slim"
    catalogue = write_and_read_catalogue(catalogue_directory, text)
    assert (catalogue.problems, catalogue.entries[0].settings) == ([], Settings())
    assert len(catalogue.notices) == 1 and f"the column {column} is not an option" in catalogue.notices[0]


def test_lookbook_command_reports_all_problems_by_row_and_writes_nothing(catalogue_directory):
    (catalogue_directory / "garments/coat.png").write_text("not an image")
    rows = [
        "Title",
        "person,garment,motion,size,backgrond",
        "people/eve.png,garments/tee.png,sway,767",
        "",
        "people/eve.png,,sway",
        "people/ann.png,garments/coat.png,sway",
        "people/ann.png,garments/tee, red.png,sway,256,red",
        "people/ann.png,garments/tee.png,sway",
    ]
    write_and_read_catalogue(catalogue_directory, "\n".join(rows))
    result = run_command("lookbook", "looks.csv", "-o", "book", cwd=catalogue_directory)
    expected_prefixes = [
        "row 2: backgrond is not a column; write background",
        "rows 3, 5: person people/eve.png: no such file",
        "row 3: option: size is '767'",
        "row 5: garment is empty",
        "row 6: garment garments/coat.png: not an image",
        "row 7: it has more cells than the header",
    ]
    for line, expected_prefix in zip(result.stderr.splitlines(), expected_prefixes, strict=True):
        assert line.startswith(f"odpg-video: looks.csv: {expected_prefix}")
    assert result.returncode == 1 and not (catalogue_directory / "book").exists()


@pytest.mark.parametrize("column", ["person", "garment", "motion", "with", "back", "background"])
@pytest.mark.parametrize("filename", ["corrupt.png", "corrupt.json"])
def test_unreadable_input_error_names_its_column(catalogue_directory, column, filename):
    (catalogue_directory / filename).write_text("corrupt")
    cells = {"person": "people/ann.png", "garment": "garments/tee.png", "motion": "sway", column: filename}
    write_and_read_catalogue(catalogue_directory, f"{','.join(cells)}\n{','.join(cells.values())}")
    (failure,) = make_lookbook(catalogue_directory / "looks.csv", catalogue_directory.parent / "book").failed
    assert failure.cause.startswith(f"{column} {catalogue_directory / filename}: ")


@pytest.mark.parametrize(
    ("column", "cell", "expected_value"),
    [
        ("start", "0,125", 0.125),
        ("start", "1.125", 1.125),
        ("fps", "23,976", Fraction(24000, 1001)),
        ("seed", "20,0", 20),
        ("start", "1,125", None),
        ("seed", "20.000", None),
        ("seed", "20,000", None),
        ("steps", "1.000", None),
    ],
)
def test_number_cell_is_rejected_only_if_ambiguous(catalogue_directory, column, cell, expected_value):
    text = f"person;garment;motion;{column}\npeople/ann.png;none;sway;{cell}"
    catalogue = write_and_read_catalogue(catalogue_directory, text)
    if expected_value is None:
        assert catalogue.problems[0][1].startswith(f"{column} {cell}: the separator is ambiguous")
    else:
        assert getattr(catalogue.entries[0].settings, column) == expected_value


@pytest.mark.parametrize("column", ["compare", "mute"])
def test_boolean_cell_overrides_option(catalogue_directory, column):
    rows = [f"people/ann.png,none,sway,{cell}" for cell in ("TRUE", "yes", "1", "", "False", "no", "0", "maybe")]
    text = "\n".join([f"person,garment,motion,{column}", *rows])
    for default in (False, True):
        catalogue = write_and_read_catalogue(catalogue_directory, text, Settings(**{column: default}))
        assert [getattr(entry.settings, column) for entry in catalogue.entries] == [*[True] * 3, default, *[False] * 3]
        assert len(catalogue.problems) == 1 and f"{column} is 'maybe'" in catalogue.problems[0][1]


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("", "no row names the columns"),
        ("person,garment\na,b", "no row names the columns"),
        ("person,garment,motion\n~\0,a,b", "not readable as text"),
        ('person,garment,motion,name\na,b,c,"Tee\na,b,c,Coat', "row 2 is not terminated.*quote"),
        ("person,garment,motion\n", "no rows"),
        ("person,garment,motion\n" + "a,b,c\n" * 20_001, "over the limit"),
        ("x" * 10_000_001, "over the limit"),
    ],
    ids=range(7),
)
def test_read_catalogue_rejects_invalid_csv(catalogue_directory, text, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        write_and_read_catalogue(catalogue_directory, text)


def test_path_resolver_rejects_ambiguous_name(catalogue_directory):
    write_solid_image(catalogue_directory / "people/Ann.png", 1)
    catalogue = write_and_read_catalogue(catalogue_directory, "person,garment,motion\npeople/ANN.png,none,sway")
    assert "it matches both" in catalogue.problems[0][1]


def test_read_catalogue_reports_inaccessible_directory(catalogue_directory, monkeypatch):
    def deny_private_access(method):
        """Wrap a `Path` method to simulate an inaccessible directory, because root ignores file permissions."""

        def call_or_deny(path, **options):
            is_inside_private = "private" in path.relative_to(catalogue_directory).parts[:-1]
            if is_inside_private or (method.__name__, path.name) == ("iterdir", "private"):
                raise PermissionError(13, "Permission denied", str(path))
            return method(path, **options)

        return call_or_deny

    write_solid_image(catalogue_directory / "people/private/cat.png", 1)
    with monkeypatch.context() as patch:
        for method in (Path.stat, Path.iterdir):
            patch.setattr(Path, method.__name__, deny_private_access(method))
        with pytest.raises(InputError, match="private: Permission denied"):
            read_catalogue(catalogue_directory, Settings())
        catalogue = write_and_read_catalogue(
            catalogue_directory, "person,garment,motion\npeople/private/cat.png,none,sway"
        )
        assert "Permission denied" in catalogue.problems[0][1]


def test_directory_catalogue_lists_all_combinations_and_ignores_metadata_files(catalogue_directory):
    for ignored_name in ("people/.DS_Store", "garments/Thumbs.db", "garments/notes.txt"):
        (catalogue_directory / ignored_name).touch()
    assert len(read_catalogue(catalogue_directory, Settings()).entries) == 2 * 3 * len(BuiltIn)
    (catalogue_directory / "Motions").mkdir()
    shutil.copy(ROOT / "samples/dance.mp4", catalogue_directory / "Motions")
    names = [entry.name for entry in read_catalogue(catalogue_directory, Settings()).entries]
    assert names == [f"{person}-{garment}-dance" for garment in ("coat", "tee", "vest") for person in ("ann", "bob")]


@pytest.fixture(scope="module")
def scratch_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("catalogues")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.text('ab.,;"/\\~:é \n', max_size=6) | st.just("x" * 300), min_size=7, max_size=7))
def test_make_lookbook_raises_input_error_for_arbitrary_row(scratch_directory, cells):
    (scratch_directory / "any.csv").write_text(
        "person,garment,motion,background,model,config,format\n" + ",".join(cells)
    )
    with pytest.raises(InputError) as exception_info:
        make_lookbook(scratch_directory / "any.csv", scratch_directory / "book")
    error = exception_info.value
    assert not isinstance(error, CatalogueError) or all("row" in line for line in error.problems)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("aA/\\.-é2 ", max_size=4) | st.text(max_size=99) | st.just("NUL"), min_size=1, max_size=12))
def test_file_stems_are_portable_and_unique(names):
    entries = [CatalogueEntry(ROOT / "a.png", None, BuiltIn.SWAY, Settings(), explicit_name=name) for name in names]
    stems = list(assign_file_stems(entries, ROOT).values())
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert not [stem for stem in stems if set(stem) & set('/\\.:*?"<>| ') or len(stem.encode()) > 200 or stem == "NUL"]
