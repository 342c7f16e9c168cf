import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter

import odpg_video
from tests.support.command_runner import ROOT

PACKAGE = ROOT / "odpg_video"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def iter_imports(module):
    """Yield the modules that `module` imports, including inside functions and `TYPE_CHECKING` blocks."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module}: use an absolute import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_import_graph_is_acyclic():
    TopologicalSorter({module: set(iter_imports(module)) for module in MODULES}).prepare()


def test_package_data_covers_every_non_python_file():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]["odpg_video"]
    data = {path for path in PACKAGE.rglob("[!.]*") if path.is_file() and path.suffix != ".py"}
    packed = {path for pattern in (*patterns, "**/__pycache__/*") for path in PACKAGE.glob(pattern)}
    assert not data - packed


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from odpg_video.cli import cli; cli(['render', '-h'], standalone_mode=False); print(*sys.modules)"
    )
    words = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "--background" in words and not words & {"numpy", "torch", "av", "cv2", "PIL", "pydantic"}


def test_exported_names_resolve():
    assert [getattr(odpg_video, name).__name__ for name in odpg_video.__all__] == odpg_video.__all__


def test_shipped_assets_stay_under_30_mb():
    assert sum(path.stat().st_size for path in (PACKAGE / "assets").rglob("*")) < 30_000_000


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_doc_links_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("[dps]*/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in list_anchors(target)), (page, name, anchor)
