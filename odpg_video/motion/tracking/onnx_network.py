"""Inference for the ONNX tracking networks. OpenCV's DNN module runs and loads them faster than PyTorch."""

import gzip
import threading
from functools import cache

import cv2
import numpy as np

from odpg_video.utils.resources import ASSET_DIRECTORY

NETWORK_DIRECTORY = ASSET_DIRECTORY / "trackers"

_inference_lock = threading.Lock()  # A `cv2.dnn.Net` stores its inputs, so it is not thread-safe.


def run_network(network_name: str, *inputs: np.ndarray) -> list[np.ndarray]:
    """Run a network on (channel, H, W) float32 `inputs`; return its outputs sorted by name, without a batch axis."""
    with _inference_lock:
        network = _load_network(network_name)
        for index, values in enumerate(inputs):
            network.setInput(np.ascontiguousarray(values[None]), f"input{index}")
        return [output[0] for output in network.forward(sorted(network.getUnconnectedOutLayersNames()))]


@cache
def _load_network(network_name: str) -> cv2.dnn.Net:
    onnx_bytes = gzip.decompress((NETWORK_DIRECTORY / f"{network_name}.onnx.gz").read_bytes())
    return cv2.dnn.readNetFromONNX(np.frombuffer(onnx_bytes, np.uint8))
