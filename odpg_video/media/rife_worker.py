"""The RIFE worker process: reads pairs of RGB frames from stdin and writes interpolated frames to stdout."""

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np

from odpg_video.media.optical_flow import warp_backward

REQUEST_HEADER = struct.Struct("<IIf")  # height, width, fraction; followed by two (height, width, 3) uint8 frames


def serve_requests(model_directory: Path) -> None:
    """Process requests until stdin is closed. Exit with status 1 if the model cannot be loaded or run."""
    import ncnn  # Imported lazily, because the parent process imports this module and must not load ncnn.

    class WarpLayer(ncnn.Layer):
        """Backward warping, the only RIFE layer that ncnn does not implement."""

        def forward(self, inputs: list[Any], outputs: list[Any], options: Any) -> int:
            features, flow = map(np.array, inputs)  # (C, H, W) and (2, H, W)
            offset = np.dstack([flow[0], flow[1]])
            warped_features = np.stack([warp_backward(channel, offset) for channel in features])
            outputs[0].clone_from(ncnn.Mat(warped_features), options.blob_allocator)
            return 0

    warp_layers = []  # ncnn holds no reference to them, so this list prevents their garbage collection.

    def create_warp_layer() -> WarpLayer:
        warp_layers.append(WarpLayer())
        return warp_layers[-1]

    network = ncnn.Net()
    # ncnn defaults to float16 on CPUs that support it. rife-ncnn-vulkan runs these models in float32 on the CPU.
    network.opt.use_fp16_packed = network.opt.use_fp16_storage = network.opt.use_fp16_arithmetic = False
    network.register_custom_layer("rife.Warp", create_warp_layer, lambda _: None)
    param_path, weights_path = (str(model_directory / filename) for filename in ("flownet.param", "flownet.bin"))
    if network.load_param(param_path) or network.load_model(weights_path):
        sys.exit(1)
    while header := sys.stdin.buffer.read(REQUEST_HEADER.size):
        height, width, fraction = REQUEST_HEADER.unpack(header)
        pair = np.frombuffer(sys.stdin.buffer.read(2 * height * width * 3), np.uint8).reshape(2, height, width, 3)
        frames = np.ascontiguousarray(pair.transpose(0, 3, 1, 2)) / np.float32(255)
        fraction_map = np.full((1, height, width), fraction, np.float32)
        with network.create_extractor() as extractor:
            for index, network_input in enumerate([*frames, fraction_map]):
                extractor.input(f"in{index}", ncnn.Mat(network_input).clone())
            error_code, output = extractor.extract("out0")
            if error_code or np.shape(interpolated := np.array(output)) != frames[0].shape:
                sys.exit(1)
        sys.stdout.buffer.write((255 * interpolated.clip(0, 1)).round().astype(np.uint8).transpose(1, 2, 0).tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]))
