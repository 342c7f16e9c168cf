"""Rendering of a manifest as a static HTML page that loads no resources from outside the output directory."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from odpg_video.lookbook.manifest import LookbookManifest
from odpg_video.media.output_files import SYNTHETIC_MEDIA_NOTICE

FILTER_LABELS = {"person": "All people", "garment": "All garments", "motion": "All motions"}
EAGER_POSTER_COUNT = 8  # the other posters load lazily
DEFAULT_CARD_ASPECT_RATIO = 0.75  # for a page without entries
MAX_CROP_RATIO = 1.25  # a video is cropped to fill its card if its aspect ratio is at most this multiple of the card's


def render_page(manifest: LookbookManifest) -> str:
    """Return the content of `index.html`."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    entries = manifest.looks
    aspect_ratios = sorted(entry.width / entry.height for entry in entries) or [DEFAULT_CARD_ASPECT_RATIO]
    median_ratio = aspect_ratios[len(aspect_ratios) // 2]
    # Use the narrowest ratio near the median, so that cropping removes background at the sides and never a head.
    card_ratio = min(ratio for ratio in aspect_ratios if ratio * MAX_CROP_RATIO >= median_ratio)
    return environment.get_template("index.html").render(
        title=manifest.title,
        looks=entries,
        filters=FILTER_LABELS,
        choices={role: list(dict.fromkeys(getattr(entry, role) for entry in entries)) for role in FILTER_LABELS},
        shape=round(card_ratio, 3),
        fills=lambda entry: card_ratio <= entry.width / entry.height <= card_ratio * MAX_CROP_RATIO,
        eager=EAGER_POSTER_COUNT,
        notice=SYNTHETIC_MEDIA_NOTICE,
    )
