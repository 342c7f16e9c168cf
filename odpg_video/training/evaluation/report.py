"""The evaluation report: a Markdown table, a JSON file and an image grid."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odpg_video.errors import OutputError
from odpg_video.media.image_writer import write_image
from odpg_video.media.output_files import check_output, write_atomically
from odpg_video.training.evaluation.metrics import MetricResult

TABLE_FILE = "metrics.md"
JSON_FILE = "metrics.json"
GRID_FILE = "grid.png"
_METRIC_TITLES = {
    "ssim": "SSIM ↑",
    "psnr": "PSNR ↑",
    "lpips": "LPIPS ↓",
    "fid": "FID ↓",
    "flow_warp": "Flow-warp error ↓",
}


@dataclass(frozen=True)
class EvaluationReport:
    """The result of `evaluate_model` or `evaluate_video`."""

    metadata: Mapping[str, object]  # the evaluation's inputs and options; top-level keys of `JSON_FILE`
    scores: dict[str, MetricResult]  # by metric name
    image_grid: np.ndarray  # (H, W, 3) uint8

    def format_table(self) -> str:
        """Return `scores` as a Markdown table."""
        rows = [
            (_METRIC_TITLES[name], f"missing: {missing_reason}" if value is None else f"{value:.4g}")
            for name, (value, missing_reason) in self.scores.items()
        ]
        return format_markdown_table(("Metric", "Value"), rows)

    def write_files(self, directory: Path, overwrite: bool) -> None:
        """Write `TABLE_FILE`, `JSON_FILE` and `GRID_FILE` to `directory`."""
        values = {name: score.value for name, score in self.scores.items()}
        missing_reasons = {name: score.missing_reason for name, score in self.scores.items() if score.missing_reason}
        text_by_filename = {
            TABLE_FILE: self.format_table(),
            JSON_FILE: json.dumps({**self.metadata, "metrics": values, "missing": missing_reasons}, indent=2),
        }
        for filename, text in text_by_filename.items():
            with write_atomically(directory / filename, overwrite) as temporary_path:
                temporary_path.write_text(text + "\n", encoding="utf-8")
        write_image(directory / GRID_FILE, self.image_grid, overwrite)


def format_markdown_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))


def create_report_directory(directory: Path, input_paths: list[Path], overwrite: bool) -> None:
    """Create `directory` and check the report's paths in it, so that an `OutputError` precedes the slow evaluation."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"{directory}: cannot be created ({error.strerror}); choose another directory") from error
    for filename in (TABLE_FILE, JSON_FILE, GRID_FILE):
        check_output(directory / filename, input_paths, overwrite, (Path(filename).suffix,))
