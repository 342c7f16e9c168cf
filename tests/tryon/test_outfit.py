"""The garment options: which garment they apply to, and which cached results they invalidate."""

import numpy as np
import pytest

from odpg_video import Settings
from odpg_video.avatar.assembly.stages import PreparedGarment
from odpg_video.avatar.garments.garment_image import Garment, GarmentAttributes, GarmentStyle
from odpg_video.labels import ClothType, GarmentFit, GarmentKind, Tuck
from odpg_video.tryon.outfit import apply_garment_options, list_unused_option_notices

OPTIONS = {"garment_fit": "loose", "length_scale": 0.8, "tuck": "in", "cloth_type": "denim"}
ATTRIBUTES = GarmentAttributes(ClothType.WOVEN, has_hood=True)
TOP, SKIRT = (
    PreparedGarment(Garment(kind, np.zeros((2, 2, 3), np.uint8), kind, None, attributes=ATTRIBUTES), kind, False)
    for kind in (GarmentKind.TOP, GarmentKind.SKIRT)
)


def test_tuck_applies_to_both_garments_and_other_options_to_first():
    top, skirt = (prepared.garment for prepared in apply_garment_options(TOP, SKIRT, Settings(**OPTIONS)))
    assert top.style == GarmentStyle(GarmentFit.LOOSE, 0.8, Tuck.IN)
    assert top.attributes == GarmentAttributes(ClothType.DENIM, has_hood=True)
    assert (skirt.style, skirt.attributes) == (GarmentStyle(tuck=Tuck.IN), ATTRIBUTES)


def test_default_settings_keep_detected_attributes():
    (prepared,) = apply_garment_options(TOP, None, Settings())
    assert (prepared.garment.style, prepared.garment.attributes) == (GarmentStyle(), ATTRIBUTES)


def test_each_option_changes_cache_key_of_cacheable_garment():
    all_settings = [Settings(), *(Settings(**{name: value}) for name, value in OPTIONS.items())]
    assert len({apply_garment_options(TOP, None, settings)[0].cache_key for settings in all_settings}) == len(
        all_settings
    )
    assert apply_garment_options(TOP._replace(cache_key=None), None, Settings(**OPTIONS))[0].cache_key is None


@pytest.mark.parametrize(
    ("garments", "expected_options"),
    [
        ((TOP, None), []),
        ((None, SKIRT), ["--garment-fit loose", "--length-scale 0.8", "--cloth-type denim"]),
        ((None, None), ["--garment-fit loose", "--length-scale 0.8", "--tuck in", "--cloth-type denim"]),
    ],
)
def test_option_without_garment_is_reported(garments, expected_options):
    notices = list_unused_option_notices(*garments, Settings(**OPTIONS))
    assert notices == [f"{option}: it has no effect, because GARMENT is 'none'" for option in expected_options]
    assert not list_unused_option_notices(*garments, Settings())
