"""The rules as a standard ONNX graph, in ONNX's text syntax. Every operator used means the same from opset 13 on."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from nmsref.backends.base import round_down
from nmsref.heads.onnx_file import OWN_METADATA
from nmsref.options import Options, as_asked

OPSET, IR_VERSION = 17, 8
OLDEST_OPSET = 13
METADATA_VERSION = 2
"""A graph of version 1 multiplies its extras by the objectness under every profile. The fields are the same."""

_BUILT_IN = (
    "conf_thres", "iou_thres", "classes", "agnostic", "multi_label", "max_det", "max_nms", "nm", "layout",
    "class_offset", "weighted_extras",
)  # fmt: skip
"""The fields of `Options` that the graph implements."""
_WITHOUT_EFFECT = ("redundant", "sigma", "yolov5_quirks", "fast_rotated", "check_head")
"""These change no result, or only adjust what the graph refuses: merging, soft suppression, labels, rotated boxes."""

# Scores of 0 or less are never selected, which masks a box out of a class.
_SUPPRESS = """
    floor = Constant<value = float[1] {0}>()
    selected = NonMaxSuppression(solid_boxes, masked_scores, cap, threshold, floor)
"""


def session(model: bytes | str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # The operator is serial, and idle workers would spin.
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _parse(signature: str, body: str, opset: int = OPSET, ir_version: int = IR_VERSION) -> Any:
    from onnx import parser

    return parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> nms {signature} {{ {body} }}')


def operator_model(masked: bool = True) -> bytes:
    """The operator alone. Unless `masked`, it takes scores of any sign."""
    inputs = "float[1, n, 4] solid_boxes, float[1, classes, n] masked_scores, int64[1] cap, float[1] threshold"
    body = _SUPPRESS if masked else "selected = NonMaxSuppression(solid_boxes, masked_scores, cap, threshold)"
    return _parse(f"({inputs}) => (int64[k, 3] selected)", body).SerializeToString()


def _constants(kind: str, **values: Any) -> str:
    def text(value: Any) -> str:
        return ", ".join(np.format_float_scientific(each) if kind == "float" else str(each) for each in np.ravel(value))

    shapes = {name: f"[{len(value)}]" if np.ndim(value) else "" for name, value in values.items()}
    return "".join(
        f"{name} = Constant<value = {kind}{shapes[name]} {{{text(value)}}}>()\n" for name, value in values.items()
    )


def _candidates(options: Options) -> str:
    """`head` -> `scores` (images, n, classes), -1 where there is no candidate, for the n rows that some image needs."""
    objectness = options.rows_layout.has_objectness
    rows_axis, columns_axis = ("two", "one") if options.rows_layout.channels_first else ("one", "two")
    gate = "four, five" if objectness else "four, last_class"
    text = f"""
        wide = Cast<to = 1>(head)
        gate = Slice(wide, {gate}, {columns_axis})
        gate_open = Greater(gate, conf)
        gate_count = Cast<to = 1>(gate_open)
        other_axes = Concat<axis = 0>(zero, {columns_axis})
        hits = ReduceSum<keepdims = 0>(gate_count, other_axes)
        hit_places = NonZero(hits)
        hit_rows = Reshape(hit_places, flat)
        spare_rows = Concat<axis = 0>(zero, hit_rows)
        needed_rows = Unique(spare_rows)
        picked = Gather<axis = {1 if rows_axis == "one" else 2}>(wide, needed_rows)
        table = Transpose<perm = {[0, 1, 2] if rows_axis == "one" else [0, 2, 1]}>(picked)
        values = Slice(table, first_class, end, two)
    """  # Row 0 is always taken, because runtimes disagree about empty tensors.
    if objectness:
        text += "objectness = Slice(table, four, five, two)\n products = Mul(values, objectness)\n"
    else:
        text += "products = Identity(values)\n"
    text += """
        class_scores = Slice(products, zero, last_class, two)
        shape = Shape(class_scores)
        class_count = Gather(shape, two_scalar)
        class_ids = Range(zero_scalar, class_count, one_scalar)
        passing = Greater(class_scores, conf)
    """
    tests = ["passing"]
    if objectness:
        text += "has_object = Greater(objectness, conf)\n"
        tests.append("has_object")
    if not options.multi_label:
        text += """
            best = ArgMax<axis = 2>(class_scores)
            is_best = Equal(best, class_ids)
            is_nan = IsNaN(class_scores)
            nan_ones = Cast<to = 1>(is_nan)
            nans = ReduceSum(nan_ones, two)
            no_nan = Equal(nans, nought)
        """
        tests += ["is_best", "no_nan"]
    if options.classes is not None:
        text += _constants("int64", wanted=[-1, *options.classes])
        text += """
            class_column = Unsqueeze(class_ids, one)
            matches = Equal(class_column, wanted)
            match_ones = Cast<to = 1>(matches)
            match_count = ReduceSum<keepdims = 0>(match_ones, one)
            listed = Greater(match_count, nought)
        """
        tests.append("listed")
    previous = tests[0]
    for test in tests[1:]:
        text += f"with_{test} = And({previous}, {test})\n"
        previous = f"with_{test}"
    text += f"""
        candidate_scores = Where({previous}, class_scores, absent)
        uncut = Reshape(candidate_scores, per_image)
        uncut_shape = Shape(uncut)
        length = Gather(uncut_shape, one)
        nothing = Expand(absent, uncut_shape)
    """
    if options.max_nms is None:
        return text + "listing = Identity(uncut)\n"
    return f"""{text}
        nms_count = Min(length, max_nms)
        top_scores, top_places = TopK(uncut, nms_count)
        listing = ScatterElements<axis = 1>(nothing, top_places, top_scores)
    """


def _suppression(options: Options) -> str:
    """`listing` (images, n * classes) -> `survivors`, the same with -1 for those suppressed; and `boxes`."""
    text = """
        centres = Slice(table, zero, two, two)
        sizes = Slice(table, two, four, two)
        halves = Mul(sizes, half)
        near = Sub(centres, halves)
        far = Add(centres, halves)
        boxes = Concat<axis = 2>(near, far)
    """
    one_group = options.agnostic or options.class_offset
    if one_group:  # Every candidate gets a box of its own.
        text += """
            class_floats = Cast<to = 1>(class_ids)
            offsets = Mul(class_floats, class_offset)
            offset_column = Unsqueeze(offsets, one)
            box_layers = Unsqueeze(boxes, two)
            moved = Add(box_layers, offset_column)
            compared = Reshape(moved, per_box)
            masked_scores = Unsqueeze(listing, one)
        """
    else:  # The operator keeps the classes apart.
        text += """
            compared = Identity(boxes)
            by_row = Reshape(listing, shape)
            masked_scores = Transpose<perm = [0, 2, 1]>(by_row)
        """
    # The operator would swap inverted corners, and differs on NaN. An empty box is kept and suppresses nothing.
    text += f"""
        low = Slice(compared, zero, two, two)
        high = Slice(compared, two, four, two)
        sides = Sub(high, low)
        width = Slice(sides, zero, one, two)
        height = Slice(sides, one, two, two)
        area = Mul(width, height)
        wide_enough = Greater(width, nought)
        positive = Greater(area, nought)
        finite = LessOrEqual(area, largest)
        sized = And(wide_enough, positive)
        solid = And(sized, finite)
        solid_boxes = Where(solid, compared, nought)
        {_SUPPRESS}
        selected_image = Slice(selected, zero, one, one)
        selected_class = Slice(selected, one, two, one)
        selected_box = Slice(selected, two, end, one)
        row_start = Mul(selected_box, {"one" if one_group else "class_count"})
        selected_place = Add(row_start, selected_class)
        places = Concat<axis = 1>(selected_image, selected_place)
        selected_scores = GatherND(listing, places)
        survivors = ScatterND(nothing, places, selected_scores)
    """
    return text


_GATHER = """
    selected_shape = Shape(selected)
    selected_count = Gather(selected_shape, zero)
    some = Max(selected_count, one)
    kept_count = Min(some, length, cap)
    ranked_scores, ranked_places = TopK(survivors, kept_count)
    real = Greater(ranked_scores, nought)
    real_columns = NonZero(real)
    real_places = Transpose(real_columns)
    images = Gather(real_columns, zero_scalar)
    kept_places = GatherND(ranked_places, real_places)
    kept_scores = GatherND(ranked_scores, real_places)
    kept_rows = Div(kept_places, class_count)
    kept_classes = Mod(kept_places, class_count)
    image_column = Unsqueeze(images, one)
    row_column = Unsqueeze(kept_rows, one)
    sources = Concat<axis = 1>(image_column, row_column)
    kept_boxes = GatherND(boxes, sources)
    kept_values = GatherND({with_extras}, sources)
    extras = Slice(kept_values, last_class, end, one)
    score_column = Unsqueeze(kept_scores, one)
    class_numbers = Cast<to = 1>(kept_classes)
    number_column = Unsqueeze(class_numbers, one)
    detections = Concat<axis = 1>(kept_boxes, score_column, number_column, extras)
"""


def cannot_export(option: str) -> ValueError:
    return ValueError(f"{as_asked(option)} cannot be exported: leave it out, or call nmsref on the model's output")


def pipeline_model(
    options: Options,
    shape: tuple[Any, ...] = ("batch", "a", "b"),
    element: str = "float",
    opset: int = OPSET,
    ir_version: int = IR_VERSION,
) -> Any:
    """`head` -> `detections` (k, 6 + nm) of all images, in order, and `images` (k,), the image of each."""
    for field, default in options._field_defaults.items():
        if field not in _BUILT_IN + _WITHOUT_EFFECT and getattr(options, field) != default:
            raise cannot_export(field)
    if 0 in (options.max_det, options.max_nms):
        raise ValueError("a graph with a cap of 0 would never return anything")
    huge = 2**31 - 1
    body = _constants("int64", zero=[0], one=[1], two=[2], four=[4], five=[5], end=[huge], flat=[-1])
    body += _constants("int64", zero_scalar=0, one_scalar=1, two_scalar=2, per_image=[0, -1], per_box=[0, -1, 4])
    body += _constants("int64", first_class=[options.first_class_column], last_class=[-options.nm or huge])
    body += _constants("int64", cap=[min(options.max_det or huge, huge)], max_nms=[min(options.max_nms or huge, huge)])
    floats = {"conf": np.float32(options.conf_thres), "threshold": [np.float32(round_down(options.iou_thres))]}
    body += _constants("float", nought=0.0, half=0.5, absent=-1.0, largest=np.finfo(np.float32).max, **floats)
    body += _constants("float", class_offset=0.0 if options.agnostic else float(options.class_offset))
    outputs = f"float[kept, {6 + options.nm}] detections, int64[kept] images"
    signature = f"({element}[{', '.join(map(str, shape))}] head) => ({outputs})"
    gather = _GATHER.format(with_extras="products" if options.weighted_extras else "values")
    model = _parse(signature, body + _candidates(options) + _suppression(options) + gather, opset, ir_version)

    used = {name for node in model.graph.node for name in node.input}
    for node in [node for node in model.graph.node if node.op_type == "Constant" and node.output[0] not in used]:
        model.graph.node.remove(node)
    model.metadata_props.add(key=OWN_METADATA, value=json.dumps({"version": METADATA_VERSION, **options.stored()}))
    return model
