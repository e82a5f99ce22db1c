"""What an ONNX file says about its input and outputs, as plain data. The model is not run."""

from __future__ import annotations

import ast
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from nmsref.errors import BackendError

Shape = tuple[int | None, ...]
"""None is an axis of no fixed size."""

OWN_METADATA = "nmsref"
"""The model property in which `nmsref export` records its options, so that `nmsref check` needs no telling."""

PICTURE_CHANNELS = (1, 3, 4)

_LAYERS = ("Conv", "Gemm", "MatMul")
"""Parts of names, for the sake of ConvInteger, QLinearConv, FusedConv and the like."""
_MEASURING = {"Shape", "DynamicQuantizeLinear"}
"""These output sizes or scales, which must not pass the origin of their input on to other values."""
_SIGMOIDS = {"Sigmoid", "HardSigmoid", "QLinearSigmoid"}
_REARRANGING = {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
_CONVERTING = {"Cast", "QuantizeLinear", "DequantizeLinear"}
_PICKING = {"Slice", "Split", "Gather"}


class Origin(Enum):
    """What last made some values, whatever has moved or converted them since."""

    LAYER = "a layer with weights"
    SIGMOID = "a sigmoid"
    FORMULA = "arithmetic on a sigmoid or an exponential, as in decoding"
    UNKNOWN = "anything else"


class Tensor(NamedTuple):
    """One of the model's outputs."""

    name: str
    shape: Shape
    dtype: str
    origins: tuple[Origin, ...]
    """One for each part that was concatenated to make it, in order."""
    scale: float | None
    zero_point: int | None


class OnnxFile:
    """External weights are not read."""

    def __init__(self, path: Path) -> None:
        try:
            import onnx
            from google.protobuf.message import DecodeError
        except ImportError as error:
            raise BackendError(
                "reading a model needs the package onnx, which onnxruntime does not include; "
                "install nmsref with its [onnx] extra"
            ) from error
        try:
            self._model = onnx.load_model_from_string(path.read_bytes())
        except DecodeError:
            raise ValueError("it is not an ONNX model") from None
        graph = self._model.graph
        if not graph.output:  # An empty file parses, and so do some others.
            raise ValueError("it is not an ONNX model")

        self.metadata: dict[str, Any] = {each.key: _literal(each.value) for each in self._model.metadata_props}
        self.operators: set[str] = {node.op_type for node in graph.node}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._weights = {each.name: each for each in graph.initializer}
        pictures = [each for each in graph.input if each.name not in self._weights and len(_shape(each)) == 4]
        self._picture = pictures[0] if pictures else None

        shape = _shape(self._picture) if pictures else (None,) * 4
        self.channels_last = shape[3] in PICTURE_CHANNELS and shape[1] not in PICTURE_CHANNELS
        """Of the input."""
        self._size_axes = slice(1, 3) if self.channels_last else slice(2, 4)
        self.input_size: Shape = shape[self._size_axes]

    def outputs(self, input_size: tuple[int, int]) -> list[Tensor]:
        """The outputs for one picture of this size, with as many axes fixed as ONNX's shape inference can fix."""
        import onnx

        declared = self._model.graph.output
        shapes = [_shape(each) for each in declared]
        if any(not shape or None in shape[1:] for shape in shapes):
            shapes = self._inferred_shapes(input_size) or shapes
        origins, outputs = _origins(self._model.graph), []
        for each, shape in zip(declared, shapes, strict=True):
            element = onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type).lower()
            dtype = {"float": "float32", "double": "float64"}.get(element, element)
            made_by = origins.get(each.name, (Origin.UNKNOWN,))
            outputs.append(Tensor(each.name, shape, dtype, made_by, *self._quantisation(each.name)))
        return outputs

    def _inferred_shapes(self, input_size: tuple[int, int]) -> list[Shape] | None:
        import onnx

        if self._picture is not None:
            axes = self._picture.type.tensor_type.shape.dim
            for axis, size in zip([axes[0], *axes[self._size_axes]], [1, *input_size], strict=True):
                if axis.dim_value <= 0:
                    axis.dim_value = size
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return None
        return [_shape(each) for each in inferred.graph.output]

    def _quantisation(self, name: str) -> tuple[Any, Any]:
        """The scale and zero point, if a QuantizeLinear with one of each made this tensor."""
        node = self._producers.get(name)
        while node is not None and node.op_type in _REARRANGING:
            node = self._producers.get(node.input[0])
        if node is None or node.op_type != "QuantizeLinear":
            return None, None
        scale = self._constant(node.input[1])
        zero_point = self._constant(node.input[2]) if any(node.input[2:]) else 0
        return (None, None) if scale is None or zero_point is None else (scale, zero_point)

    def _constant(self, name: str) -> Any:
        """The value of a constant that is one number and is stored in the file itself, or else None."""
        import onnx

        value, node = self._weights.get(name), self._producers.get(name)
        if node is not None and node.op_type == "Constant":
            value = onnx.helper.get_attribute_value(node.attribute[0])
        if not isinstance(value, onnx.TensorProto):
            return value if isinstance(value, float) else None
        if value.data_location == onnx.TensorProto.EXTERNAL:
            return None
        array = onnx.numpy_helper.to_array(value)
        return array.item() if array.size == 1 else None


def _shape(value: Any) -> Shape:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def _literal(text: str) -> Any:
    """Exporters store `str(value)`. What is no Python literal stays text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text


def _origins(graph: Any) -> dict[str, tuple[Origin, ...]]:
    """The origins of every tensor. ONNX lists each node after those that it reads from."""
    origins: dict[str, tuple[Origin, ...]] = {}
    for node in graph.node:
        inputs = [origins.get(name, (Origin.UNKNOWN,)) for name in node.input] or [(Origin.UNKNOWN,)]
        origins.update(dict.fromkeys(node.output, _after(node.op_type, inputs)))
    return origins


def _after(operator: str, inputs: list[tuple[Origin, ...]]) -> tuple[Origin, ...]:
    parts = tuple(origin for origins in inputs for origin in origins)
    if any(layer in operator for layer in _LAYERS):
        return (Origin.LAYER,)
    if operator in _SIGMOIDS:
        return (Origin.SIGMOID,)
    if operator == "Concat":
        return parts
    if operator in _REARRANGING or operator in _CONVERTING:
        return inputs[0]
    if operator in _PICKING and len(set(inputs[0])) == 1:
        return inputs[0][:1]
    if operator in _MEASURING:
        return (Origin.UNKNOWN,)
    if operator == "Exp" or Origin.SIGMOID in parts or Origin.FORMULA in parts:
        return (Origin.FORMULA,)
    return (Origin.UNKNOWN,)
