"""Random garment outlines with exact landmarks.

The unit is half the chest width, or half the waist width of a lower garment. The origin is the center of the top edge,
and y points down. Each half is built at positive x, and the wearer's right one is then mirrored.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from odpg_video.labels import GarmentKind, GarmentLandmark

_BEZIER_PARAMETERS = np.linspace(0, 1, 9)[:, None]
_BEZIER_BASIS = np.hstack(
    [(1 - _BEZIER_PARAMETERS) ** 2, 2 * _BEZIER_PARAMETERS * (1 - _BEZIER_PARAMETERS), _BEZIER_PARAMETERS**2]
)

_CUT_PROBABILITIES = {
    "sleeved": 0.64,
    "sleeveless": 0.13,
    "straps": 0.12,
    "halter": 0.035,
    "strapless": 0.04,
    "off_shoulder": 0.035,
}
_COLLAR_PROBABILITIES = {"none": 0.58, "shirt": 0.2, "stand": 0.11, "hood": 0.11}
_DRESS_PROBABILITY = 0.27
_HANGING_SLEEVE_PROBABILITY = 0.65
_OPEN_FRONT_PROBABILITY = 0.16


class Part(IntEnum):
    BACKGROUND = 0
    TORSO = 1  # also a skirt, or a leg
    SLEEVE = 2
    INTERIOR = 3  # the inside of the back panel
    TRIM = 4  # a collar, binding, cuff or waistband
    HOOD = 5


@dataclass
class Outline:
    kind: GarmentKind
    polygons: list[tuple[Part, np.ndarray]] = field(default_factory=list)  # (point, 2) each, from back to front
    landmarks: dict[GarmentLandmark, np.ndarray] = field(default_factory=dict)


@dataclass
class _Half:
    polygons: list[tuple[int, Part, np.ndarray]] = field(default_factory=list)  # each with its drawing order
    landmarks: dict[str, ArrayLike] = field(default_factory=dict)  # by name without the side


class _HalfSampler:
    """A source of random parameters. The two halves share `seed`, and differ by noise of `asymmetry`."""

    def __init__(self, seed: int, noise_rng: Generator, asymmetry: float) -> None:
        self._rng = np.random.default_rng(seed)
        self._noise_rng = noise_rng
        self._asymmetry = asymmetry

    def sample_shared(self, low: float, high: float) -> float:
        return low + (high - low) * self._rng.random()

    def sample_uniform(self, low: float, high: float, noise_gain: float = 1.0) -> float:
        fraction = self._rng.random() + noise_gain * self._asymmetry * self._noise_rng.normal()
        return low + (high - low) * min(max(fraction, 0), 1)

    def sample_flag(self, probability: float) -> bool:
        return self._rng.random() < probability

    def sample_key(self, probabilities: dict[str, float]) -> str:
        return str(self._rng.choice(list(probabilities), p=list(probabilities.values())))


def sample_outline(rng: Generator, kind: GarmentKind) -> Outline:
    """Return a random garment. The `kind` `TOP` stands for dresses and outerwear too."""
    seed, asymmetry = int(rng.integers(2**32)), rng.choice([0.01, 0.04, 0.1])
    outline = Outline(kind)
    polygons = []
    for side, sign in (("left", 1), ("right", -1)):
        sampler = _HalfSampler(seed, rng, asymmetry)
        half = _build_upper_half(sampler) if kind == GarmentKind.TOP else _build_lower_half(sampler, kind)
        polygons += [(order, part, points * (sign, 1)) for order, part, points in half.polygons]
        for name, point in half.landmarks.items():
            landmark = GarmentLandmark(name if name in GarmentLandmark else f"{side}_{name}")
            outline.landmarks[landmark] = np.multiply(point, (sign, 1))
    outline.polygons = [(part, points) for _, part, points in sorted(polygons, key=lambda polygon: polygon[0])]
    return outline


def _evaluate_bezier(*control_points: ArrayLike) -> np.ndarray:
    return _BEZIER_BASIS @ np.array(control_points)


def _build_upper_half(sampler: _HalfSampler) -> _Half:
    uniform, shared, flag = sampler.sample_uniform, sampler.sample_shared, sampler.sample_flag
    cut = sampler.sample_key(_CUT_PROBABILITIES)
    collar = sampler.sample_key(_COLLAR_PROBABILITIES) if cut in ("sleeved", "sleeveless", "halter") else "none"
    is_dress = flag(_DRESS_PROBABILITY)
    is_open = cut in ("sleeved", "sleeveless") and not is_dress and flag(_OPEN_FRONT_PROBABILITY)
    neck, shoulder, armpit, front_depth, back_depth = _sample_yoke(sampler, cut, collar)
    if is_open:
        front_depth = shared(0.5, 1.5)

    torso_length = shared(2.8, 6.5) if is_dress else shared(0.6, 1.8) if flag(0.2) else shared(1.5, 3.5)
    hem_y = max(armpit[1] + torso_length, front_depth + 0.5)
    flare = uniform(0.85, 1.4) if not is_dress or flag(0.45) else uniform(1.3, 3)
    hem_x = flare if is_dress else 1 + (flare - 1.1) * min(torso_length / 2.5, 1)
    hem_sag = shared(0, 0.3) * hem_x if is_dress or flag(0.25) else shared(-0.04, 0.07)
    hem = np.array([hem_x, hem_y + uniform(-0.15, 0.15)])
    waist = np.array([uniform(0.72, 1.06), armpit[1] + min(shared(0.8, 1.4), torso_length / 2)])
    if flag(0.35):
        waist[0] = np.interp(waist[1], (armpit[1], hem[1]), (1, hem_x))
    hip_control = waist + (hem - waist) * (shared(0.2, 1), 0.4) + (uniform(0, 0.45) * is_dress, 0)
    bust_control = uniform(0.9, 1.1) * (1 + waist[0]) / 2, (armpit[1] + waist[1]) / 2
    side_seam = np.r_[_evaluate_bezier(armpit, bust_control, waist), _evaluate_bezier(waist, hip_control, hem)]
    hemline = _evaluate_bezier(hem, (hem_x * shared(0.4, 0.9), hem_y + hem_sag), (0, hem_y + hem_sag))
    if flag(0.2):
        hemline[1:-1, 1] += [uniform(-0.07, 0.07, 10) for _ in hemline[1:-1]]

    control_fractions = (0.55, 0.55) if flag(0.3) or is_open else (shared(0.75, 1.15), shared(0.8, 1.15))
    neckline = _evaluate_bezier((0, front_depth), np.multiply((neck[0], front_depth), control_fractions), neck)
    if cut == "straps" and flag(0.6):
        strap_base = np.array([neck[0] + uniform(-0.08, 0.08), min(front_depth, armpit[1]) - shared(0, 0.45)])
        neckline = np.r_[_evaluate_bezier((0, front_depth), (neck[0] / 2, front_depth), strap_base), [neck]]
        strap_base = strap_base + (shoulder[0] - neck[0], 0)
        armhole = np.r_[[shoulder], _evaluate_bezier(strap_base, (strap_base[0] + 0.1, armpit[1] - 0.1), armpit)]
    else:
        armhole_control = min(shoulder[0], 1) - uniform(-0.03, 0.25), armpit[1] - 0.3 * (armpit[1] - shoulder[1])
        armhole = _evaluate_bezier(shoulder, armhole_control, armpit)
    shoulder_line = _evaluate_bezier(neck, (neck + shoulder) / 2 + (0, uniform(-0.05, 0.05)), shoulder)
    back_neckline = _evaluate_bezier((0, back_depth), (0.7 * neck[0], back_depth), neck)

    half = _Half(landmarks={"neckline": (0, front_depth), "armpit": armpit, "hem": hem})
    if cut != "strapless":
        half.landmarks |= {"neck": neck, "shoulder": shoulder}
    if back_depth < front_depth:
        half.polygons.append((1, Part.INTERIOR, np.r_[back_neckline, neckline[::-1], [(0, front_depth + 0.05)]]))
    front = np.r_[neckline, shoulder_line, armhole, side_seam, hemline]
    if is_open:
        inner_hem_index = round(shared(5.5, 7.4))
        inner_hem = half.landmarks["inner_hem"] = hemline[inner_hem_index]
        lapel_end = uniform(0.05, 0.3), front_depth
        front = np.r_[[lapel_end], shoulder_line, armhole, side_seam, hemline[: inner_hem_index + 1]]
        back_hem_y = inner_hem[1] - shared(0, 0.15)
        half.polygons.append((1, Part.INTERIOR, np.r_[back_neckline, [(0.8, 1), (0.8, back_hem_y), (0, back_hem_y)]]))
        neckline = np.linspace(lapel_end, neck, len(neckline))
    half.polygons.append((3, Part.TORSO, front))
    if flag(0.2) and not is_open:
        half.polygons.append((4, Part.TRIM, np.r_[hemline, hemline[::-1] - (0, shared(0.08, 0.3))]))
    if cut in ("sleeved", "off_shoulder"):
        _add_sleeve(half, sampler, armhole, side_seam)
    if cut not in ("straps", "strapless", "off_shoulder"):
        _add_collar(half, sampler, collar, neckline, shoulder)
    if flag(0.05):  # the end of a tie belt
        end = waist + (uniform(-0.3, 0.4, 20), uniform(0.1, 2.5, 20))
        half.polygons.append((7, Part.TRIM, np.array([waist, waist - (0.15, 0), end - (0.15, 0), end])))
    return half


def _sample_yoke(
    sampler: _HalfSampler, cut: str, collar: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Return the neck, shoulder and armpit points, and the depths of the front and back necklines."""
    uniform, shared, flag = sampler.sample_uniform, sampler.sample_shared, sampler.sample_flag
    front_depth = shared(0.15, 0.55) if flag(0.7) else shared(0.4, 1.5)
    back_depth = shared(-0.03, 0.13)
    neck_x = uniform(0.36, 0.62) if collar != "none" or flag(0.6) else uniform(0.5, 0.85)
    armpit_y = uniform(1.05, 1.7)
    if cut == "sleeved":
        shoulder_x = max(uniform(0.95, 1.2), neck_x + 0.2)
        shoulder_y = (shoulder_x - neck_x) * uniform(0.2, 0.65)
    elif cut == "sleeveless":
        shoulder_x = max(uniform(0.72, 1.12), neck_x + 0.2)
        shoulder_y = (shoulder_x - neck_x) * uniform(0.1, 0.55)
        back_depth = back_depth if flag(0.7) else shared(0.1, 0.8)
    elif cut == "straps":
        neck_x = uniform(0.45, 0.9)
        shoulder_x = neck_x + (shared(0.035, 0.08) if flag(0.5) else shared(0.08, 0.25))
        shoulder_y = (shoulder_x - neck_x) * 0.3
        armpit_y = shared(0.9, 1.5)
        front_depth = armpit_y * shared(0.55, 1.15)
        back_depth = front_depth * shared(0.3, 1) if flag(0.45) else front_depth
    elif cut == "halter":
        neck_x = uniform(0.28, 0.48)
        shoulder_x, shoulder_y = neck_x + shared(0.05, 0.2), 0.05
    else:
        neck_x = uniform(0.88, 1.02)
        shoulder_x, shoulder_y = neck_x + 0.1 * (cut == "off_shoulder"), 0.0
        armpit_y = shared(0.55, 0.95) if cut == "off_shoulder" else 0.02
        front_depth = shared(-0.12, 0.22)
        back_depth = front_depth - shared(-0.1, 0.12)
        neck_x = neck_x if cut == "off_shoulder" else 1.0
        shoulder_x = max(shoulder_x, neck_x)
    if collar == "stand":
        front_depth = shared(0.12, 0.3)
    return np.array([neck_x, 0]), np.array([shoulder_x, shoulder_y]), np.array([1, armpit_y]), front_depth, back_depth


def _add_sleeve(half: _Half, sampler: _HalfSampler, armhole: np.ndarray, side_seam: np.ndarray) -> None:
    uniform, shared, flag = sampler.sample_uniform, sampler.sample_shared, sampler.sample_flag
    shoulder, armpit = armhole[0], armhole[-1]
    is_long = flag(0.52)
    inner_length = (shared(1.1, 3.6) if is_long else shared(-0.45, 0.65)) * uniform(0.9, 1.1)
    is_hanging = flag(_HANGING_SLEEVE_PROBABILITY)
    hanging_degrees = uniform(-1, 13) if is_long else uniform(5, 32)
    angle = np.radians(hanging_degrees if is_hanging else uniform(12, 70, 2))
    axis, normal = np.array([np.sin(angle), np.cos(angle)]), np.array([np.cos(angle), -np.sin(angle)])
    cap_width = (shoulder - armpit) @ normal
    is_puffed = flag(0.13)
    width = max(cap_width + uniform(0, 0.2), uniform(0.38, 0.62)) + is_puffed * shared(0.1, 0.35)
    cuff_width = min(width, uniform(0.28, 0.55)) if is_long and flag(0.88) else width * uniform(0.8, 1.15)
    cuff_width *= 0.75 if is_puffed else 1

    bend_degrees = uniform(-6, 3) if is_hanging else uniform(-1, 0.1, 3) * np.degrees(angle)
    is_folded = flag(0.08) and is_long
    folded_degrees = uniform(-130, -25, 5)
    forearm_angle = angle + np.radians((folded_degrees if is_folded else bend_degrees) * is_long)
    forearm_axis = np.array([np.sin(forearm_angle), np.cos(forearm_angle)])
    forearm_normal = np.array([np.cos(forearm_angle), -np.sin(forearm_angle)])
    elbow_width = width + (cuff_width - width) * shared(0, 0.5)
    inner_elbow = armpit + 0.4 * max(inner_length, 0.04) * axis
    inner_cuff = inner_elbow + 0.6 * max(inner_length, 0.04) * forearm_axis
    cuff_slant = min(inner_length, 0) + uniform(-0.25, 0.1) * cuff_width
    outer_cuff = inner_cuff + cuff_width * forearm_normal + cuff_slant * forearm_axis
    cap_height = (armpit - shoulder) @ axis
    cap_control = armpit + width * normal - cap_height * axis * (uniform(1, 1.3) if is_puffed else uniform(0.6, 1))
    if is_long:
        biceps = armpit + width * normal
        outer_elbow = inner_elbow + elbow_width * (normal + forearm_normal) / max(1 + normal @ forearm_normal, 1)
        outer_edge = np.r_[
            _evaluate_bezier(shoulder, cap_control, biceps), _evaluate_bezier(biceps, outer_elbow, outer_cuff)
        ]
    else:
        outer_edge = _evaluate_bezier(shoulder, cap_control, outer_cuff)
    inner_edge = _evaluate_bezier(inner_cuff, inner_elbow + uniform(-0.08, 0.15) * is_long * normal, armpit)

    torso_xs = np.interp((inner_cuff[1], outer_cuff[1]), side_seam[:, 1], side_seam[:, 0], right=0)
    is_in_front = flag(0.45) or is_folded or outer_cuff[0] < torso_xs[1] + 0.15
    order = 5 if is_in_front else 2
    half.polygons.append((order, Part.SLEEVE, np.r_[outer_edge, inner_edge, armhole[::-1]]))
    if flag(0.3):
        band = np.array([inner_cuff, outer_cuff])
        half.polygons.append((order, Part.SLEEVE, np.r_[band, band[::-1] - shared(0.05, 0.2) * forearm_axis]))
    if flag(0.08):  # a raglan seam
        half.polygons.append((4, Part.SLEEVE, np.r_[[half.landmarks["neck"]], armhole]))
    visible_inner_cuff = inner_cuff if is_in_front else (max(inner_cuff[0], torso_xs[0]), inner_cuff[1])
    half.landmarks |= {"outer_cuff": outer_cuff, "inner_cuff": visible_inner_cuff}


def _add_collar(half: _Half, sampler: _HalfSampler, collar: str, neckline: np.ndarray, shoulder: np.ndarray) -> None:
    """Add the `collar` to the `neckline`, which runs from the center front to the neck point."""
    uniform, shared = sampler.sample_uniform, sampler.sample_shared
    neck = neckline[-1]
    if collar == "none":
        direction = (shoulder - neck) / np.linalg.norm(shoulder - neck)
        offsets = shared(0.03, 0.15) * np.linspace((0, 1), direction, len(neckline))
        half.polygons.append((6, Part.TRIM, np.r_[neckline, (neckline + offsets)[::-1]]))
    elif collar == "hood":
        top_y = -shared(0.35, 1.5)
        widest = neck[0] * uniform(0.95, 1.7), top_y * uniform(0.15, 0.5)
        hood = np.r_[
            _evaluate_bezier((0, top_y), (widest[0] * shared(0.5, 1), top_y), widest),
            _evaluate_bezier(widest, (widest[0], 0), neck),
            neckline[::-1],
        ]
        half.polygons.append((6, Part.HOOD, hood))
        half.polygons.append((7, Part.INTERIOR, neckline[0] + (hood - neckline[0]) * (0.7, shared(0.4, 0.9))))
    else:
        top = np.array([neck[0] * uniform(0.62, 1.05 if collar == "stand" else 0.85), -shared(0.12, 0.42)])
        opening_y = top[1] + shared(0.02, 0.25) if collar == "stand" else neckline[0, 1]
        opening = _evaluate_bezier((neckline[0, 0], opening_y), (0.7 * top[0], (opening_y + top[1]) / 2), top)
        back = [(0, top[1] + shared(-0.04, 0.05)), top, neck, neckline[0], (0, neckline[0, 1])]
        half.polygons.append((2, Part.INTERIOR, np.array(back)))
        tip = neck[0] * uniform(0.5, 1.4), min(neckline[0, 1], 0.7) + uniform(0, 0.35)
        lower_edge = neckline[::-1] if collar == "stand" else np.array([neck, tip])
        half.polygons.append((6, Part.TRIM, np.r_[opening, lower_edge]))


def _build_lower_half(sampler: _HalfSampler, kind: GarmentKind) -> _Half:
    uniform, shared, flag = sampler.sample_uniform, sampler.sample_shared, sampler.sample_flag
    waist = np.array([1, uniform(-0.05, 0.05)])
    front_dip = shared(-0.03, 0.3)
    waistline = _evaluate_bezier((0, front_dip), (0.6, front_dip), waist)
    half = _Half(landmarks={"waist": waist})
    if kind == GarmentKind.SKIRT:
        length = shared(1.5, 6)
        hem = np.array([uniform(1, 1.6) if flag(0.5) else uniform(1.4, 3.4), length + uniform(-0.15, 0.15)])
        sag = shared(0, 0.35) * max(hem[0] - 0.9, 0.3)
        side_seam = _evaluate_bezier(waist, (1 + 0.35 * (hem[0] - 1) + uniform(-0.05, 0.5), 0.35 * length), hem)
        lower_edge = _evaluate_bezier(hem, (0.55 * hem[0], length + sag), (0, length + sag))
        lower_edge[1:-1, 1] += shared(0, 1) ** 2 * np.array([uniform(-0.15, 0.15, 10) for _ in lower_edge[1:-1]])
    else:
        crotch = np.array([0, shared(1.3, 2.4)])
        hip = np.array([uniform(1.05, 1.42), 0.8 * crotch[1]])
        is_short = kind == GarmentKind.SHORTS
        inseam_length = shared(0.15, 1.7) if is_short else shared(2.6, 5.5)
        leg_width = hip[0] * (uniform(0.8, 1.15) if is_short else shared(0.36, 0.8) if flag(0.7) else shared(0.8, 1.4))
        gap = inseam_length * (shared(0, 0.02) if flag(0.25) else uniform(0.02, 0.45 if is_short else 0.22, 3))
        inner_hem = crotch + (gap, inseam_length * uniform(0.97, 1.03))
        hem = inner_hem + leg_width * np.array([1, -gap / inseam_length * shared(0.3, 1.2) - uniform(-0.03, 0.12)])
        hip[1] = min(hip[1], 0.7 * hem[1])
        knee_offset = np.array([uniform(-0.07, 0.05) * inseam_length, 0])
        side_seam = np.r_[
            _evaluate_bezier(waist, (0.3 + 0.7 * hip[0], 0.4 * hip[1]), hip),
            _evaluate_bezier(hip, (hip + hem) / 2 + knee_offset, hem),
        ]
        lower_edge = _evaluate_bezier(inner_hem, (inner_hem + crotch) / 2 + knee_offset * shared(-1, 1), crotch)
        half.landmarks |= {"crotch": crotch, "inner_hem": inner_hem}
    half.landmarks["hem"] = hem
    back_dip = front_dip * shared(-0.3, 1)
    half.polygons += [
        (1, Part.INTERIOR, np.r_[_evaluate_bezier((0, back_dip), (0.6, back_dip), waist), [(0, 0.5)]]),
        (3, Part.TORSO, np.r_[waistline, side_seam, lower_edge]),
        (4, Part.TRIM, np.r_[waistline, waistline[::-1] + (0, shared(0.1, 0.3))]),
    ]
    return half
