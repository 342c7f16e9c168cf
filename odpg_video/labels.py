"""Enumerations of pixel classes, of garment types, landmarks and styles, and of shoe types."""

from enum import IntEnum, StrEnum


class SemanticLabel(IntEnum):
    """The class of a pixel in a parsed image or in a draft."""

    BACKGROUND = 0
    HAIR = 1
    SKIN = 2
    UPPER = 3
    LOWER = 4
    DRESS = 5
    SHOES = 6
    BAG = 7


class SourceImage(IntEnum):
    """The input image from which a draft's pixel is textured."""

    NONE = 0
    PERSON = 1
    GARMENT = 2


CLOTHING_LABELS = (SemanticLabel.UPPER, SemanticLabel.LOWER, SemanticLabel.DRESS)


class GarmentKind(StrEnum):
    TOP = "top"
    TROUSERS = "trousers"
    SHORTS = "shorts"
    SKIRT = "skirt"
    DRESS = "dress"
    OUTERWEAR = "outerwear"  # a jacket or coat, worn over the top


UPPER_GARMENT_KINDS = (GarmentKind.TOP, GarmentKind.DRESS, GarmentKind.OUTERWEAR)


class GarmentLandmark(StrEnum):
    """A point where a garment's outline is cut into seams and openings. Left is the wearer's: the image's right."""

    # Tops, dresses and outerwear. A strapless garment has no neck or shoulder points, and a sleeveless one no cuffs.
    LEFT_NECK = "left_neck"  # the inner end of the shoulder line: at the neckline, or at the base of a collar or hood
    RIGHT_NECK = "right_neck"
    NECKLINE = "neckline"  # the lowest point of the neck opening on the front
    LEFT_SHOULDER = "left_shoulder"  # the top of the armhole; on a strap, its outer top corner
    RIGHT_SHOULDER = "right_shoulder"
    LEFT_ARMPIT = "left_armpit"  # the bottom of the armhole, which is the top of the side seam
    RIGHT_ARMPIT = "right_armpit"
    LEFT_OUTER_CUFF = "left_outer_cuff"
    RIGHT_OUTER_CUFF = "right_outer_cuff"
    LEFT_INNER_CUFF = "left_inner_cuff"
    RIGHT_INNER_CUFF = "right_inner_cuff"
    # Trousers, shorts and skirts. A skirt has no crotch.
    LEFT_WAIST = "left_waist"  # a top corner of the waistband
    RIGHT_WAIST = "right_waist"
    CROTCH = "crotch"
    # Every garment.
    LEFT_HEM = "left_hem"  # the bottom of the side seam
    RIGHT_HEM = "right_hem"
    LEFT_INNER_HEM = "left_inner_hem"  # the bottom of the inseam, or of the front edge of an open jacket
    RIGHT_INNER_HEM = "right_inner_hem"


type GarmentLandmarks = dict[GarmentLandmark, tuple[float, float]]  # (x, y) in pixels; an absent point has no key


class GarmentFit(StrEnum):
    SLIM = "slim"
    REGULAR = "regular"
    LOOSE = "loose"
    OVERSIZED = "oversized"


class Tuck(StrEnum):
    """Whether a top is inside or outside the lower garment's waistband."""

    IN = "in"
    OUT = "out"


class ClothType(StrEnum):
    LIGHT = "light"  # chiffon, silk, viscose
    KNIT = "knit"  # jersey, sweaters
    WOVEN = "woven"  # shirting, suiting
    DENIM = "denim"  # also canvas, leather and padded cloth


class ShoeKind(StrEnum):
    SNEAKER = "sneaker"
    DRESS_SHOE = "dress_shoe"  # includes loafers
    FLAT = "flat"
    PUMP = "pump"
    SANDAL = "sandal"
    HEELED_SANDAL = "heeled_sandal"
    BOOT = "boot"
    LACED_BOOT = "laced_boot"
    HEELED_BOOT = "heeled_boot"
    OPEN_TOE_BOOT = "open_toe_boot"
