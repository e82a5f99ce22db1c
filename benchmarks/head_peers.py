"""What a user could run on the maps of head_inputs.py instead, the quickest way we know.

A peer is a call, and the inputs in its own types. A detector's call returns boxes in the picture, scores and classes.
"""

import math
import os

import numpy as np
from head_inputs import ANCHORS, BINS, CLASSES, FRAME, INPUT, PICTURE, STRIDES

from nmsref.backends import onnx_graph

CLASS_OFFSET = np.float32(2 * INPUT)
"""Keeps the classes apart in one call of the operator. A larger one would cost the boxes more of their precision."""
PADDING = np.array([FRAME.pad_x, FRAME.pad_y] * 2, np.float32)
GAIN = np.array([FRAME.gain_x, FRAME.gain_y] * 2, np.float32)
FAR_CORNER = np.array([FRAME.width, FRAME.height] * 2, np.float32)


def numpy_onnxruntime(maps, conf_thres, iou_thres, max_det):
    """Threshold the stored values, decode only the cells that pass, and call ONNX Runtime's operator once."""
    decoder = _yolov5_decoder if maps.head.layout == "yolov5-maps" else _yolov8_decoder
    decode = decoder(maps.head, conf_thres)
    session = onnx_graph.session(onnx_graph.operator_model(masked=False))
    fixed = {"cap": np.array([max_det]), "threshold": np.array([iou_thres], np.float32)}

    def detect(outputs):
        boxes, scores, classes = decode(outputs)
        apart = boxes + classes.astype(np.float32)[:, None] * CLASS_OFFSET
        kept = session.run(None, {"solid_boxes": apart[None], "masked_scores": scores[None, None], **fixed})[0][:, 2]
        return _to_picture(boxes.take(kept, axis=0)), scores[kept], classes[kept]

    return detect, maps.inputs


def _to_picture(boxes):
    boxes -= PADDING
    boxes /= GAIN
    return np.minimum(np.maximum(boxes, 0, out=boxes), FAR_CORNER, out=boxes)


def _sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def _quantisation(head, count):
    """The scale and the zero point of each of `count` outputs."""
    return list(zip(head.scale, head.zero_point, strict=True)) if head.scale else [(1, 0)] * count


def _gates(head, conf_thres, quantisation):
    """For each output, the stored value above which a score passes."""
    logit = math.log(conf_thres / (1 - conf_thres))
    if not head.scale:
        return [np.float32(logit)] * len(quantisation)
    return [np.int8(math.floor(logit / scale) + zero_point) for scale, zero_point in quantisation]


def _yolov8_decoder(head, conf_thres):
    quantisation = _quantisation(head, 2 * len(STRIDES))
    gates = _gates(head, conf_thres, quantisation[1::2])
    tables = []  # What decoding needs to know of each cell, so that all strides are decoded together.
    for stride, (box_scale, _), score_codes in zip(STRIDES, quantisation[::2], quantisation[1::2], strict=True):
        side = INPUT // stride
        middles = [((x + 0.5) * stride, (y + 0.5) * stride) for y in range(side) for x in range(side)]
        constants = [-stride, -stride, stride, stride, box_scale, *score_codes]
        tables.append(np.hstack([middles, middles, np.tile(constants, (side * side, 1))]).astype(np.float32))
    moments = np.array([np.ones(BINS), np.arange(BINS)], np.float32).T.copy()

    def passing_first(box, scores, gate):
        scores = scores.reshape(CLASSES, -1)
        [cells] = (scores.max(axis=0) > gate).nonzero()
        return cells, box.reshape(4 * BINS, -1).T[cells], scores.T[cells]

    def passing_last(box, scores, gate):
        # NumPy is slow to reduce a short last axis. One flat comparison is quicker.
        passes = np.zeros(scores.size // CLASSES, bool)
        passes[(scores.ravel() > gate).nonzero()[0] // CLASSES] = True
        [cells] = passes.nonzero()
        return cells, box.reshape(-1, 4 * BINS).take(cells, axis=0), scores.reshape(-1, CLASSES).take(cells, axis=0)

    passing = passing_last if head.channels_last else passing_first

    def decode(outputs):
        levels = []
        for box, scores, gate, table in zip(outputs[::2], outputs[1::2], gates, tables, strict=True):
            cells, bins, logits = passing(box, scores, gate)
            levels.append((bins, logits, table.take(cells, axis=0)))
        bins, logits, known = map(np.concatenate, zip(*levels, strict=True))
        classes = logits.argmax(axis=1)
        best = logits[np.arange(len(classes)), classes]
        if head.scale:  # Softmax needs no zero point.
            bins, best = bins * known[:, 8:9], (best - known[:, 10]) * known[:, 9]
        # A model's logits are far too small to overflow, so their largest is not subtracted.
        sums = np.exp(bins, out=bins).reshape(-1, BINS) @ moments
        sides = (sums[:, 1] / sums[:, 0]).reshape(-1, 4)
        return known[:, :4] + sides * known[:, 4:8], _sigmoid(best), classes

    return decode


def _yolov5_decoder(head, conf_thres):
    quantisation = _quantisation(head, len(STRIDES))
    gates = _gates(head, conf_thres, quantisation)
    columns, anchor_count = 5 + CLASSES, ANCHORS.shape[1]
    tables = []  # What decoding needs to know of each row, in the order in which rows are stored.
    for stride, anchors, codes in zip(STRIDES, ANCHORS, quantisation, strict=True):
        side = INPUT // stride
        table = np.empty((anchor_count, side, side, 7), np.float32)
        table[..., 0] = (np.arange(side) - 0.5) * stride
        table[..., 1] = (np.arange(side)[:, None] - 0.5) * stride
        table[..., 2:4], table[..., 4:] = 2 * anchors[:, None, None], [2 * stride, *codes]
        tables.append((table.transpose(1, 2, 0, 3) if head.channels_last else table).reshape(-1, 7))

    def passing_first(output, gate):
        output = output.reshape(anchor_count, columns, -1)
        [rows] = (output[:, 4] > gate).ravel().nonzero()
        anchors, cells = np.divmod(rows, output.shape[2])
        return rows, output[anchors, :, cells]

    def passing_last(output, gate):
        output = output.reshape(-1, columns)
        [rows] = (output[:, 4] > gate).nonzero()
        return rows, output.take(rows, axis=0)

    passing = passing_last if head.channels_last else passing_first

    def decode(outputs):
        levels = []
        for output, gate, table in zip(outputs, gates, tables, strict=True):
            rows, values = passing(output, gate)
            levels.append((values, table.take(rows, axis=0)))
        values, known = map(np.concatenate, zip(*levels, strict=True))
        classes = values[:, 5:].argmax(axis=1)
        values[:, 5] = values[np.arange(len(classes)), 5 + classes]
        # Transposed, so that NumPy's inner loops are long.
        logits, known = values[:, :6].T.astype(np.float32, order="C"), known.T
        shares = _sigmoid((logits - known[6]) * known[5] if head.scale else logits)
        scores = shares[4] * shares[5]
        centre, half = shares[:2] * known[4] + known[:2], shares[2:4] ** 2 * known[2:4]
        [passed] = (scores > conf_thres).nonzero()
        return np.concatenate([centre - half, centre + half]).T[passed], scores[passed], classes[passed]

    return decode


def edgefirst(maps, conf_thres, iou_thres, max_det):
    """edgefirst-decoder on int8 YOLOv8 maps. They are in its own tensors already, as a runtime would leave them."""
    from edgefirst.decoder import Decoder, Nms
    from edgefirst.tensor import Tensor, TensorMemory

    decoder = Decoder(_edgefirst_schema(maps), conf_thres, iou_thres, Nms.ClassAware)
    decoder.pre_nms_top_k, decoder.max_det = 0, max_det  # By default only 300 candidates would reach suppression.

    def as_tensor(output, scale, zero_point):
        tensor = Tensor(list(output.shape), "int8", TensorMemory.MEM)
        tensor.from_numpy(output)
        tensor.set_quantization_per_tensor(scale, zero_point)
        return tensor

    def detect(outputs):
        boxes, scores, classes, _ = decoder.decode(outputs, max_det)
        return _to_picture(boxes * INPUT), scores, classes

    return detect, [list(map(as_tensor, outputs, maps.head.scale, maps.head.zero_point)) for outputs in maps.inputs]


def _edgefirst_schema(maps):
    head = maps.head

    def shaped(**axes):
        axes = {"batch": 1, **axes}
        return {"shape": list(axes.values()), "dshape": [{name: size} for name, size in axes.items()]}

    def per_stride(kind, first_output, channels, **more):
        for level, stride in enumerate(STRIDES):
            grid, output = {"height": INPUT // stride, "width": INPUT // stride}, first_output + 2 * level
            codes = {"scale": head.scale[output], "zero_point": head.zero_point[output], "dtype": "int8"}
            described = {"name": f"{kind}_{level}", "type": kind, "stride": stride, "scale_index": level}
            described |= shaped(**(grid | channels if head.channels_last else channels | grid))
            yield described | {"dtype": "int8", "quantization": codes, **more}

    cells = sum((INPUT // stride) ** 2 for stride in STRIDES)
    boxes = {"name": "boxes", "type": "boxes", "decoder": "ultralytics", "encoding": "dfl", "normalized": False}
    boxes |= shaped(box_coords=4, num_boxes=cells)
    boxes["outputs"] = list(per_stride("boxes", 0, {"num_features": 4 * BINS}))
    scores = {"name": "scores", "type": "scores", "decoder": "ultralytics", "score_format": "per_class"}
    scores |= shaped(num_classes=CLASSES, num_boxes=cells)
    scores["outputs"] = list(per_stride("scores", 1, {"num_classes": CLASSES}, activation_required="sigmoid"))
    picture = shaped(height=INPUT, width=INPUT, num_features=3)
    return {"schema_version": 2, "decoder_version": "yolov8", "input": picture, "outputs": [boxes, scores]}


def ultralytics_masks(maps, post):
    """`process_mask_native` alone. It is handed `post`'s boxes and coefficients, and float32 prototypes."""
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics.utils.ops import process_mask_native

    def arguments(outputs):
        [table], [count] = post.padded(outputs, PICTURE)
        [prototypes] = outputs[-1]
        scale, zero_point = _quantisation(maps.head, len(outputs))[-1]
        prototypes = (prototypes.astype(np.float32) - zero_point) * scale
        prototypes = prototypes.transpose(2, 0, 1) if maps.head.channels_last else prototypes
        return [torch.from_numpy(each.copy()) for each in (prototypes, table[:count, 6:], table[:count, :4])]

    return lambda given: process_mask_native(*given, PICTURE), list(map(arguments, maps.inputs))
