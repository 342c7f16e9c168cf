from pathlib import Path

import numpy as np
import pytest

from odpg_video import Settings
from odpg_video.lookbook import tasks


@pytest.mark.parametrize(
    ("second_garment", "expected"), [(None, True), (Path("skirt.jpg"), True), (np.zeros((8, 8, 3), np.uint8), False)]
)
def test_refiner_caches_no_features_of_in_memory_garment(second_garment, expected):
    assert tasks._get_seeded_refiner(Settings(with_=second_garment, device="cpu")).refiner.use_cache is expected
