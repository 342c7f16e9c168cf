"""Render the files in samples/: `pip install anny==0.6.2 bpy==5.0.1`, then `python -m pipelines.samples`."""

from pathlib import Path

from pipelines.samples import dance, person, shirt

SAMPLES_DIRECTORY = Path(__file__).parents[2] / "samples"
JPEG_OPTIONS = {"quality": 93, "subsampling": 0}

shirt.render_shirt_image().save(SAMPLES_DIRECTORY / "shirt.jpg", **JPEG_OPTIONS)
person.render_person_image().save(SAMPLES_DIRECTORY / "person.jpg", **JPEG_OPTIONS)
dance.render_motion_clip(SAMPLES_DIRECTORY / "dance.mp4")
