"""Convert MediaPipe's pose and face networks from TFLite to ONNX, for `odpg_video.motion.tracking.onnx_network`.

python -m pipelines.assets.convert_trackers WHEEL

WHEEL is any wheel of mediapipe 0.10.21, the last release that includes the networks. The weights are not changed.
"""

import gzip
import sys
import zipfile
from typing import Any

import numpy as np
import onnx
import tflite
from onnx import TensorProto, helper, numpy_helper
from onnx.utils import Extractor
from scipy.sparse import csr_array

from odpg_video.motion.tracking.onnx_network import NETWORK_DIRECTORY

TFLITE_MODEL_PATHS = {
    "pose_detector": "pose_detection/pose_detection",
    "pose_landmarks": "pose_landmark/pose_landmark_full",
    "face_detector": "face_detection/face_detection_short_range",
    "face_landmarks": "face_landmark/face_landmark",
}
NUMPY_DTYPES = {
    tflite.TensorType.FLOAT16: np.float16,
    tflite.TensorType.FLOAT32: np.float32,
    tflite.TensorType.INT32: np.int32,
}
SPARSE_INDEX_VECTOR_TYPES = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
MASK_OUTPUT_INDEX = 2  # among the outputs of pose_landmarks
OPSET_VERSION = 17
IR_VERSION = 8
INPUT_NAME = "image"  # replaced by "input0" before the model is saved


def cast_flatbuffer_table[Table](table_type: type[Table], union_value: Any) -> Table:
    """Return the untyped FlatBuffers `union_value` as a `table_type`."""
    table: Any = table_type()
    table.Init(union_value.Bytes, union_value.Pos)
    return table


class TFLiteToOnnxConverter:
    """Converts a TFLite graph, which is NHWC, to ONNX nodes, which are NCHW. Weights and paddings are transposed."""

    def __init__(self, model_bytes: bytes) -> None:
        self.model = tflite.Model.GetRootAs(model_bytes)
        self.graph = self.model.Subgraphs(0)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        # The keys of these three dicts are TFLite tensor indices.
        self.source_tensor_indices: dict[int, int] = {}  # the stored tensor, before DENSIFY and DEQUANTIZE
        self.value_names = {self.graph.Inputs(0): INPUT_NAME}  # the ONNX value name
        self.pending_padding: dict[int, np.ndarray] = {}  # (top, left, bottom, right), fused into the next convolution
        for index in range(self.graph.OperatorsLength()):
            self.convert_operator(self.graph.Operators(index))

    def to_onnx(self) -> onnx.ModelProto:
        """Return the converted model with inferred shapes. Its input is (1, 3, side, side) float32."""
        side = self.get_tensor_shape(self.graph.Inputs(0))[1]
        image_input = helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, [1, 3, side, side])
        outputs = [
            helper.make_empty_tensor_value_info(self.value_names[index]) for index in self.graph.OutputsAsNumpy()
        ]
        graph = helper.make_graph(self.nodes, "network", [image_input], outputs, self.initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET_VERSION)], ir_version=IR_VERSION)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def get_tensor_shape(self, tensor_index: int) -> list[int]:
        return self.graph.Tensors(tensor_index).ShapeAsNumpy().tolist()

    def read_constant(self, tensor_index: int) -> np.ndarray:
        """Return a constant tensor as a dense array of its stored dtype."""
        tensor = self.graph.Tensors(self.source_tensor_indices.get(tensor_index, tensor_index))
        shape = self.get_tensor_shape(tensor_index)
        values = self.model.Buffers(tensor.Buffer()).DataAsNumpy().view(NUMPY_DTYPES[tensor.Type()])
        if not tensor.Sparsity():
            return values.reshape(shape)
        csr_metadata = tensor.Sparsity().DimMetadata(3)
        column_indices = cast_flatbuffer_table(
            SPARSE_INDEX_VECTOR_TYPES[csr_metadata.ArrayIndicesType()], csr_metadata.ArrayIndices()
        ).ValuesAsNumpy()
        row_pointers = cast_flatbuffer_table(
            SPARSE_INDEX_VECTOR_TYPES[csr_metadata.ArraySegmentsType()], csr_metadata.ArraySegments()
        ).ValuesAsNumpy()
        matrix = csr_array((values.astype(np.float32), column_indices, row_pointers), (len(row_pointers) - 1, shape[3]))
        return matrix.toarray().astype(values.dtype).reshape(shape)

    def add_initializer(self, values: Any) -> str:
        """Add a constant to the graph, and return its name."""
        self.initializers.append(numpy_helper.from_array(np.asarray(values), f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def add_weight(self, values: np.ndarray) -> str:
        """Add `values` in their original half precision with a cast to float32, and return the output name."""
        return self.add_node("Cast", [self.add_initializer(values)], to=TensorProto.FLOAT)

    def add_node(self, op_type: str, input_names: list[str], **attributes: Any) -> str:
        """Add a node with one output, and return the output name."""
        self.nodes.append(helper.make_node(op_type, input_names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_fused_activation(self, input_name: str, options: Any) -> str:
        """Apply the fused activation in `options`, if there is one, and return the output name."""
        if options.FusedActivationFunction() == tflite.ActivationFunctionType.RELU6:
            return self.add_node(
                "Clip", [input_name, self.add_initializer(np.float32(0)), self.add_initializer(np.float32(6))]
            )
        return self.add_node("Relu", [input_name]) if options.FusedActivationFunction() else input_name

    def add_convolution(self, input_indices: list[int], output_index: int, options: Any, is_depthwise: bool) -> str:
        """Add a square convolution of the (input, kernel, bias) in `input_indices`, and return the output name."""
        kernel = self.read_constant(input_indices[1]).transpose((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2))
        stride = options.StrideH()
        kernel_side = kernel.shape[2]
        input_side = self.get_tensor_shape(input_indices[0])[1]
        output_side = self.get_tensor_shape(output_index)[1]
        total_padding = max(0, (output_side - 1) * stride + kernel_side - input_side)
        # As in TFLite's SAME padding, an odd total puts the extra row and column at the bottom and right.
        pads = np.repeat([total_padding // 2, total_padding - total_padding // 2], 2) + self.pending_padding.get(
            input_indices[0], 0
        )
        output_name = self.add_node(
            "Conv",
            [
                self.value_names[input_indices[0]],
                self.add_weight(kernel),
                self.add_weight(self.read_constant(input_indices[2])),
            ],
            kernel_shape=[kernel_side, kernel_side],
            strides=[stride, stride],
            pads=pads.tolist(),
            group=len(kernel) if is_depthwise else 1,
        )
        return self.add_fused_activation(output_name, options)

    def convert_operator(self, operator: Any) -> None:
        """Add the ONNX nodes for one TFLite `operator`, and record the name of its output."""
        input_indices = operator.InputsAsNumpy().tolist()
        output_index = operator.Outputs(0)
        options = operator.BuiltinOptions()
        input_names = [self.value_names[index] for index in input_indices if index in self.value_names]
        match tflite.opcode2name(self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()):
            case "DENSIFY" | "DEQUANTIZE":
                self.source_tensor_indices[output_index] = self.source_tensor_indices.get(
                    input_indices[0], input_indices[0]
                )
                return
            case "CONV_2D":
                output_name = self.add_convolution(
                    input_indices,
                    output_index,
                    cast_flatbuffer_table(tflite.Conv2DOptions, options),
                    is_depthwise=False,
                )
            case "DEPTHWISE_CONV_2D":
                output_name = self.add_convolution(
                    input_indices,
                    output_index,
                    cast_flatbuffer_table(tflite.DepthwiseConv2DOptions, options),
                    is_depthwise=True,
                )
            case "ADD":
                output_name = self.add_fused_activation(
                    self.add_node("Add", input_names), cast_flatbuffer_table(tflite.AddOptions, options)
                )
            case "PAD" if self.read_constant(input_indices[1])[3].any():  # channel padding
                pads = self.read_constant(input_indices[1])[[0, 3, 1, 2]].T.ravel().astype(np.int64)
                output_name = self.add_node("Pad", [*input_names, self.add_initializer(pads)])
            case "PAD":
                output_name = input_names[0]
                self.pending_padding[output_index] = self.read_constant(input_indices[1])[1:3].T.ravel()
            case "PRELU":
                output_name = self.add_node(
                    "PRelu", [*input_names, self.add_weight(self.read_constant(input_indices[1]).reshape(-1, 1, 1))]
                )
            case "RELU":
                output_name = self.add_node("Relu", input_names)
            case "LOGISTIC":
                output_name = self.add_node("Sigmoid", input_names)
            case "MAX_POOL_2D":
                pool_options = cast_flatbuffer_table(tflite.Pool2DOptions, options)
                output_name = self.add_node(
                    "MaxPool",
                    input_names,
                    kernel_shape=[pool_options.FilterHeight()] * 2,
                    strides=[pool_options.StrideH()] * 2,
                )
            case "RESIZE_BILINEAR":
                assert cast_flatbuffer_table(tflite.ResizeBilinearOptions, options).HalfPixelCenters()
                scale = self.get_tensor_shape(output_index)[1] / self.get_tensor_shape(input_indices[0])[1]
                output_name = self.add_node(
                    "Resize", [*input_names, "", self.add_initializer(np.float32([1, 1, scale, scale]))], mode="linear"
                )
            case "DEPTH_TO_SPACE":
                block_size = cast_flatbuffer_table(tflite.DepthToSpaceOptions, options).BlockSize()
                output_name = self.add_node("DepthToSpace", input_names, blocksize=block_size)
            case "RESHAPE":
                channels_last = self.add_node("Transpose", input_names, perm=[0, 2, 3, 1])
                output_name = self.add_node(
                    "Reshape", [channels_last, self.add_initializer(self.get_tensor_shape(output_index))]
                )
            case "CONCATENATION":
                output_name = self.add_node("Concat", input_names, axis=1)
            case unsupported_opcode:
                raise NotImplementedError(unsupported_opcode)
        self.value_names[output_index] = output_name


def split_mask_head(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the landmark network and its mask head as separate models, because clips do not need the costly mask.

    The first model also output_names the intermediate features that are the inputs of the second.
    """
    extractor = Extractor(model)
    output_names = [output.name for output in model.graph.output]
    mask_name = output_names.pop(MASK_OUTPUT_INDEX)
    backbone_names = {node.output[0] for node in extractor.extract_model([INPUT_NAME], output_names).graph.node}
    mask_nodes = [node for node in model.graph.node if node.output[0] not in backbone_names]
    feature_names = [name for node in mask_nodes for name in node.input if name in backbone_names]
    return extractor.extract_model([INPUT_NAME], output_names + feature_names), extractor.extract_model(
        feature_names, [mask_name]
    )


def main(wheel_path: str) -> None:
    with zipfile.ZipFile(wheel_path) as archive:
        models = {
            name: TFLiteToOnnxConverter(archive.read(f"mediapipe/modules/{module_path}.tflite")).to_onnx()
            for name, module_path in TFLITE_MODEL_PATHS.items()
        }
    models["pose_landmarks"], models["pose_mask"] = split_mask_head(models["pose_landmarks"])
    NETWORK_DIRECTORY.mkdir(exist_ok=True)
    for name, model in models.items():
        # OpenCV addresses a network's inputs and outputs by name.
        new_names = {value.name: f"input{index}" for index, value in enumerate(model.graph.input)}
        new_names |= {value.name: f"output{index}" for index, value in enumerate(model.graph.output)}
        for value in (*model.graph.input, *model.graph.output):
            value.name = new_names[value.name]
        for names in (names for node in model.graph.node for names in (node.input, node.output)):
            names[:] = [new_names.get(old_name, old_name) for old_name in names]
        del model.graph.value_info[:]
        (NETWORK_DIRECTORY / f"{name}.onnx.gz").write_bytes(gzip.compress(model.SerializeToString(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
