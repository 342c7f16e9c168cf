"""The network that predicts a heatmap for each `GarmentLandmark`, with its input encoding and output decoding."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, GarmentLandmark
from odpg_video.utils.resources import ASSET_DIRECTORY

LANDMARK_WEIGHTS_PATH = ASSET_DIRECTORY / "garment_landmarks.safetensors"
LANDMARKS = tuple(GarmentLandmark)  # in the order of the output channels
MIRRORED_INDICES = [
    LANDMARKS.index(GarmentLandmark(name.replace(*(("left", "right") if "left" in name else ("right", "left")))))
    for name in LANDMARKS
]

INPUT_SIDE_PIXELS = 128
HEATMAP_SIDE_CELLS = 32
CROP_MARGIN_FRACTION = 0.07  # of each side of the bounding box
INPUT_CHANNELS = 6
CONDITION_CHANNELS = 4
STAGE_CHANNELS = (16, 32, 64, 128)  # at strides 2, 4, 8 and 16
ATTENTION_HEAD_COUNT = 4
TRANSFORMER_LAYER_COUNT = 3
POSITION_EMBEDDING_STD = 0.3

CONTRAST_OFFSET_LEVELS = 3.0  # limits the amplification of noise in plain cloth
CONTRAST_SIGMA_PIXELS = 6.0
PEAK_RADIUS_CELLS = 2.0


def encode_garment(image: np.ndarray, masks: np.ndarray, kind: GarmentKind) -> tuple[Tensor, Tensor, np.ndarray]:
    """Return the (INPUT_CHANNELS, S, S) input, the (CONDITION_CHANNELS,) condition and the crop's (x, y, w, h).

    `image` is (H, W, 3) uint8. `masks` is (H, W, 3) uint8 coverage of the nonempty silhouette, the neck interior and
    the sleeves. The crop is stretched to a square, so a long dress has the horizontal resolution of a short top.
    """
    left, top, width, height = cv2.boundingRect((masks[..., 0] > 127).view(np.uint8))
    content_side = round(INPUT_SIDE_PIXELS * (1 - 2 * CROP_MARGIN_FRACTION))
    margin = (INPUT_SIDE_PIXELS - content_side) // 2
    colors, coverage = (
        np.pad(
            cv2.resize(
                layers[top : top + height, left : left + width], (content_side,) * 2, None, 0, 0, cv2.INTER_AREA
            ),
            ((margin, margin), (margin, margin), (0, 0)),
        ).astype(np.float32)
        for layers in (image, masks)
    )
    coverage /= 255
    channels = np.concatenate([coverage.transpose(2, 0, 1), _extract_image_features(colors, coverage[..., 0])])
    is_upper, is_skirt = kind in UPPER_GARMENT_KINDS, kind == GarmentKind.SKIRT
    condition = [is_upper, is_skirt, not (is_upper or is_skirt), np.log(height / width)]
    pixel_size = np.array([width, height]) / content_side
    box = np.r_[np.array([left, top]) - 0.5 - margin * pixel_size, INPUT_SIDE_PIXELS * pixel_size]
    return torch.from_numpy(channels), torch.tensor(condition, dtype=torch.float32), box


def _extract_image_features(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return (3, S, S) standardized luminance, dark creases and color edges, which are 0 outside `alpha`.

    The last two are relative to the local contrast, so that a faint seam in plain cloth outweighs a print.
    """
    gray = cv2.cvtColor(colors, cv2.COLOR_RGB2GRAY)
    interior = cv2.erode(alpha, np.ones((3, 3), np.uint8))
    mean, std = (value.item() for value in cv2.meanStdDev(gray, mask=(alpha > 0.5).view(np.uint8)))
    luminance = np.tanh((gray - mean) / (2 * (std + CONTRAST_OFFSET_LEVELS))) * alpha
    creases = cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8)) * interior
    color_ranges = cv2.morphologyEx(colors, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    edges = cv2.cvtColor(color_ranges, cv2.COLOR_RGB2GRAY) * interior
    contrast = 2 * (cv2.GaussianBlur(edges, (0, 0), CONTRAST_SIGMA_PIXELS) + CONTRAST_OFFSET_LEVELS)
    return np.stack([luminance, np.tanh(creases / contrast), np.tanh(edges / contrast)])


def _build_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    # An even kernel keeps a strided output centered on its input.
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 2 + stride, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(True),
    )


class LandmarkNetwork(nn.Module):
    """A U-Net with self-attention at its coarsest level. The submodule names are keys in the weight file."""

    def __init__(self) -> None:
        super().__init__()
        stem, fine, middle, coarse = STAGE_CHANNELS
        self.fine_encoder = nn.Sequential(
            _build_conv_block(INPUT_CHANNELS, stem, 2), _build_conv_block(stem, fine, 2), _build_conv_block(fine, fine)
        )
        self.middle_encoder = nn.Sequential(_build_conv_block(fine, middle, 2), _build_conv_block(middle, middle))
        self.coarse_encoder = _build_conv_block(middle, coarse, 2)
        token_count = (HEATMAP_SIDE_CELLS // 4) ** 2
        self.position_embedding = nn.Parameter(POSITION_EMBEDDING_STD * torch.randn(token_count, coarse))
        self.condition_embedding = nn.Linear(CONDITION_CHANNELS, coarse)
        self.transformer = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    coarse, ATTENTION_HEAD_COUNT, 2 * coarse, 0.0, batch_first=True, norm_first=True
                )
                for _ in range(TRANSFORMER_LAYER_COUNT)
            ),
            nn.LayerNorm(coarse),
        )
        self.middle_upsampler = nn.ConvTranspose2d(coarse, middle, 2, 2)
        self.middle_decoder = _build_conv_block(middle, middle)
        self.fine_upsampler = nn.ConvTranspose2d(middle, fine, 2, 2)
        self.fine_decoder = _build_conv_block(fine, middle)
        self.heatmap_head = nn.Conv2d(middle, 3 * len(LANDMARKS), 1)
        self.presence_head = nn.Linear(coarse, len(LANDMARKS))

    def forward(self, inputs: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the predictions for a batch of `encode_garment` results.

        They are (B, landmark, cell) heatmap logits, the (B, landmark, 2, cell) position that each cell predicts, in
        cells from the crop's corner, and (B, landmark) presence logits.
        """
        fine = self.fine_encoder(inputs)
        middle = self.middle_encoder(fine)
        coarse = self.coarse_encoder(middle)
        tokens = coarse.flatten(2).mT + self.position_embedding + self.condition_embedding(conditions)[:, None]
        tokens = self.transformer(tokens)
        middle = self.middle_decoder(middle + self.middle_upsampler(tokens.mT.reshape(coarse.shape)))
        fine = self.fine_decoder(fine + self.fine_upsampler(middle))
        outputs = self.heatmap_head(fine).contiguous().view(len(inputs), len(LANDMARKS), 3, -1)
        return outputs[:, :, 0], outputs[:, :, 1:] + compute_cell_centers(), self.presence_head(tokens.mean(1))


def compute_cell_centers() -> Tensor:
    """Return the (2, cell) x and y of the heatmap's cells, in row-major order."""
    coordinates = torch.arange(HEATMAP_SIDE_CELLS) + 0.5
    return torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy")).flatten(1)


@torch.inference_mode()
def predict_landmarks(
    network: LandmarkNetwork, image: np.ndarray, masks: np.ndarray, kind: GarmentKind
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (landmark, 2) positions in `image`, (landmark,) confidences and (landmark,) presence probabilities.

    The predictions are averaged with those for the mirror image. A confidence is the heatmap's mass near its peak.
    """
    inputs, condition, box = encode_garment(image, masks, kind)
    logits, positions, presence_logits = network(torch.stack([inputs, inputs.flip(-1)]), condition.expand(2, -1))
    for cell_values in (logits, positions):
        cell_values[1] = cell_values[1, MIRRORED_INDICES].unflatten(-1, (HEATMAP_SIDE_CELLS, -1)).flip(-1).flatten(-2)
    positions[1, :, 0] = HEATMAP_SIDE_CELLS - positions[1, :, 0]
    heatmaps = F.softmax(logits.mean(0), -1)
    centers = compute_cell_centers()
    peaks = centers.T[heatmaps.argmax(-1)]
    weights = heatmaps * ((centers - peaks[..., None]).norm(dim=1) <= PEAK_RADIUS_CELLS)
    confidences = weights.sum(-1)
    points = (positions.mean(0) * weights[:, None]).sum(-1) / confidences[:, None] / HEATMAP_SIDE_CELLS
    presence = ((presence_logits[0] + presence_logits[1, MIRRORED_INDICES]) / 2).sigmoid()
    return box[:2] + box[2:] * points.numpy(), confidences.numpy(), presence.numpy()
