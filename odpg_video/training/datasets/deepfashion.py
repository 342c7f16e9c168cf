"""DeepFashion In-shop as extracted from `img_highres.zip`, with DPTN's optional split and annotation files."""

import json
import zlib
from pathlib import Path

import numpy as np

from odpg_video.errors import InputError
from odpg_video.training.datasets.items import DatasetItem, PersonImage, list_non_hidden_paths

LAYOUT_DESCRIPTION = (
    "img_highres/{MEN,WOMEN}/CATEGORY/id_NUMBER/, each with 01_6_flat.jpg and views such as 01_1_front.jpg"
)
_CATEGORIES = (
    *("Jackets_Vests", "Shirts_Polos", "Sweaters", "Sweatshirts_Hoodies"),
    *("Tees_Tanks", "Blouses_Shirts", "Cardigans", "Graphic_Tees"),
)
_ANNOTATION_SIZE_PIXELS = (176, 256)  # (width, height) of the images that the annotations refer to
_TEST_SPLIT_MODULUS = 10  # Without test.lst, about one product in 10 is held out, by the hash of its name.


def find_items(data_directory: Path, split: str) -> list[DatasetItem]:
    """Return one item per color variant that has a flat-lay image. All variants of a product share one split."""
    image_root = data_directory / "img_highres" if (data_directory / "img_highres").is_dir() else data_directory
    test_list_path = data_directory / "test.lst"
    test_filenames = {line.strip() for line in _read_lines(test_list_path)} if test_list_path.exists() else None
    annotations = _read_annotations(data_directory)
    product_directories = (
        path for path in list_non_hidden_paths(image_root, "*MEN/*/id_*") if path.parent.name in _CATEGORIES
    )
    items = []
    for product_directory in product_directories:
        image_paths = list_non_hidden_paths(product_directory, "*_*_*.jpg")
        if test_filenames is None:
            is_held_out = zlib.crc32(product_directory.name.encode()) % _TEST_SPLIT_MODULUS == 0
        else:
            is_held_out = any(_to_dptn_filename(path) in test_filenames for path in image_paths)
        is_in_split = is_held_out == (split == "test")
        for garment_path in list_non_hidden_paths(product_directory, "*_6_flat.jpg") if is_in_split else []:
            person_images = [
                PersonImage(path, annotations.get(_to_dptn_filename(path)))
                for path in image_paths
                if path != garment_path and _get_variant_id(path) == _get_variant_id(garment_path)
            ]
            items.append(DatasetItem(garment_path, person_images))
    return items


def _get_variant_id(image_path: Path) -> str:
    return image_path.name.partition("_")[0]


def _to_dptn_filename(image_path: Path) -> str:
    """Convert MEN/Jackets_Vests/id_00000946/04_1_front.jpg to fashionMENJackets_Vestsid0000094604_1front.jpg."""
    gender, category, product, filename = image_path.parts[-4:]
    variant, _, view = filename.partition("_")
    return f"fashion{gender}{category}{product.replace('_', '')}{variant}_{view.replace('_', '')}"


def _read_annotations(data_directory: Path) -> dict[str, np.ndarray]:
    """Return (18, 3) keypoints, as in `PersonView`, by DPTN filename. A missing keypoint is all zeros."""
    annotations = {}
    # The published filenames are misspelled "fasion".
    for path in list_non_hidden_paths(data_directory, "fas*ion-resize-annotation-*.csv"):
        for line_number, line in enumerate(_read_lines(path), 1):
            if not line.strip() or line.strip() == "name:keypoints_y:keypoints_x":
                continue
            try:
                filename, rows, columns = line.split(":")
                pixel_coordinates = np.array([json.loads(columns), json.loads(rows)], float).reshape(2, 18).T
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{path}: line {line_number} is not NAME:[18 rows]:[18 columns]; download the file again, or "
                    "delete it to have the poses estimated"
                ) from error
            detected_mask = (pixel_coordinates >= 0).all(1, keepdims=True)
            normalized_coordinates = np.where(detected_mask, (pixel_coordinates + 0.5) / _ANNOTATION_SIZE_PIXELS, 0)
            annotations[filename.strip()] = np.hstack([normalized_coordinates, detected_mask])
    return annotations


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: not readable as UTF-8 text; download it again") from error
