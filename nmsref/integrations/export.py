"""Saving the pipeline as an ONNX graph, alone or after a model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nmsref.backends import onnx_graph
from nmsref.errors import BackendError
from nmsref.heads.onnx_file import OWN_METADATA
from nmsref.io.writing import writing
from nmsref.options import DEFAULTS, is_per_class, resolve


def export(
    path: Path,
    model: Path | None = None,
    output: str | None = None,
    shape: tuple[int, ...] | None = None,
    **options: Any,
) -> None:
    """`options` are those of `non_max_suppression`. `output` names the model's head, if that is not the first.

    An option that the graph does not implement raises `ValueError`.
    """
    for name in options:
        if name not in DEFAULTS:
            raise onnx_graph.cannot_export(name)
    if is_per_class(options.get("conf_thres")):  # With no shape, `resolve` would complain of their number instead.
        raise onnx_graph.cannot_export("class_thres")
    try:
        import onnx
    except ImportError as error:
        raise BackendError("exporting needs onnx; install nmsref with its [onnx] extra") from error
    if model:
        graph = _appended(model, output, options)
    else:
        resolved = resolve(shape or (1, 256, 256), **options)
        graph = onnx_graph.pipeline_model(resolved, shape or ("batch", "a", "b"))
    onnx.checker.check_model(graph)
    with writing(path) as stream:
        stream.write(graph.SerializeToString())


def _appended(path: Path, output: str | None, options: dict[str, Any]) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path)
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model") from error
    if any(each.key == OWN_METADATA for each in model.metadata_props):
        raise ValueError(f"{path} already ends in NMS")
    outputs = {each.name: each for each in model.graph.output}
    name = output or next(iter(outputs), "")
    if name not in outputs:
        raise ValueError(f"{path} has no output {name!r}: choose from {', '.join(outputs)}")
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
    if opset < onnx_graph.OLDEST_OPSET:
        model, opset = onnx.version_converter.convert_version(model, onnx_graph.OLDEST_OPSET), onnx_graph.OLDEST_OPSET

    head = outputs[name].type.tensor_type
    element = onnx.TensorProto.DataType.Name(head.elem_type).lower()
    if element not in ("float", "float16", "bfloat16"):
        raise ValueError(f"the output {name!r} is {element}; it must be float32 or half precision")
    sizes = [each.dim_value for each in head.shape.dim] or [0, 0, 0]
    if len(sizes) == 3 and not sizes[2] and options.get("layout") is None and options.get("profile") != "ultralytics":
        raise ValueError(f"the last axis of {name!r} has no fixed size, so say its layout")
    resolved = resolve(tuple(size or 1 << 16 for size in sizes), **options)

    tail = onnx.compose.add_prefix(
        onnx_graph.pipeline_model(resolved, element=element, opset=opset, ir_version=model.ir_version), "nms/"
    )
    kept = [*(each.name for each in tail.graph.output), *(other for other in outputs if other != name)]
    merged = onnx.compose.merge_models(model, tail, [(name, "nms/head")])
    merged.graph.output.sort(key=lambda each: kept.index(each.name))
    return merged
