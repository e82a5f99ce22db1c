"""The catalogue of faults. To add one: an entry here, its switch in model.py or its probe in probes.py, and a case.

Weights are model-labelled. "high" changes ordinary results, "medium" needs particular data, "low" is a boundary or an
ordering, and "variation" is allowed and only reported.
"""

from __future__ import annotations

from typing import Any, NamedTuple

FRAMES = (640, 1280, 416, 320, float("inf"))
"""Image sizes that ports clip to; infinity clips at 0 only."""
PIXELS = 640
"""What 1 is worth to a port that divides its coordinates by the image size."""


class Fault(NamedTuple):
    id: str
    weight: str
    rule: int
    what: str
    fix: str
    forms: tuple[Any, ...] = ()
    """The settings of its switch in the model, commonest first. Empty if a direct probe finds it."""


ON = (True,)

_CATALOGUE = [
    # Scores and candidates.
    Fault("score-obj-only", "high", 4, "The score is the objectness alone.",
          "Multiply it by the class score.", ("filtered by product", "filtered by itself")),
    Fault("score-cls-only", "high", 4, "The score is the class score alone.",
          "Multiply it by the objectness.", ("filtered by product", "filtered by itself", "objectness unused")),
    Fault("threshold-obj-only", "high", 6, "Only objectness is tested against conf_thres.",
          "Also require objectness * class score > conf_thres.", (True, "for every class")),
    Fault("separate-thresholds", "high", 6, "Objectness and class score are each tested, but not their product.",
          "Require objectness * class score > conf_thres.", ON),
    Fault("wrong-conf-param", "high", 6, "conf_thres is ignored in favour of a constant.",
          "Pass the argument through, or declare the constant with --conf.", (0.25, 0.5, 0.4, 0.1)),
    Fault("conf-ge", "low", 6, "A score equal to conf_thres passes.", "Compare with >, not >=.", ON),
    Fault("quantised-threshold", "low", 6, "Scores just under conf_thres pass, as if it were rounded down to 8 bits.",
          "Compare dequantised scores, or use q > floor(conf_thres / scale + zero_point).", (255, 256, 127, 128, 100)),
    Fault("forced-multi-label", "medium", 6, "The number of classes that a row yields does not follow multi_label.",
          "Take only each row's best class, unless multi_label is set.", ("always", "never")),
    Fault("ignores-option", "medium", 7, "An option that the port takes has no effect.",
          "Apply it, or take it out of the signature.", ("agnostic", "classes", "max_det", "max_nms")),
    # Boxes.
    Fault("drop-out-of-frame", "high", 5, "Boxes that cross the image's edge are discarded.",
          "Keep them; clip after NMS if you need to.", FRAMES),
    Fault("drop-tiny", "low", 5, "Very small or empty boxes are discarded.",
          "Remove the size filter.", (1, 2, 1e-30)),
    Fault("clip-before-nms", "medium", 5, "Boxes are clipped to the image before their IoU is taken.",
          "Clip after NMS, if at all.", tuple((frame, shown) for frame in FRAMES for shown in (True, False))),
    Fault("clip-after-nms", "low", 5, "Output boxes are clipped to the image.",
          "Leave clipping to the caller, or accept it with --allow.", FRAMES),
    Fault("int-truncate", "medium", 9, "Coordinates become integers before IoU is taken.",
          "Keep floats until the end (in OpenCV, Rect2d and not Rect).",
          ("corners", "ltwh", "centre", "centre and half", "rounded")),
    Fault("xyxy-as-xywh", "high", 9, "x2, y2 are read as width and height, so boxes far from the origin swell.",
          "Pass x1, y1, x2 - x1, y2 - y1 to a function that takes sizes, such as NMSBoxes.", ON),
    # Overlap.
    Fault("iou-ge", "low", 10, "An IoU equal to the threshold suppresses.",
          "Suppress on >, not >=.", (True, "seen at 0 only")),
    Fault("plus-one", "medium", 9, "1 is added to widths and heights, as for inclusive pixel coordinates.",
          "Remove each + 1 from the IoU.", (1, PIXELS)),
    Fault("plus-one-intersection", "medium", 9, "1 is added to the sides of the intersection, but not of the areas.",
          "Remove each + 1 from the IoU.", (1, PIXELS)),
    Fault("iou-epsilon", "low", 9, "An epsilon in the IoU distorts it for small boxes in 0..1 coordinates.",
          "Remove it: 0 / 0 is NaN, which fails > as it should.",
          (("sides", 1e-5), ("union", 1e-7), ("union", 1e-5), ("union", 1e-6), ("union", 1e-9), ("floor", 1e-5),
           ("sides", 1e-5 * PIXELS), *(("union", epsilon * PIXELS**2) for epsilon in (1e-5, 1e-6, 1e-7, 1e-9, 1e-16)))),
    Fault("no-clamp", "high", 9, "The overlap's sides are not clamped, so diagonal neighbours seem to overlap.",
          "Take max(0, ...) of its width and of its height before multiplying.", ("product", "absolute")),
    Fault("fp16-overflow", "high", 1, "Areas or class offsets are computed in float16, and overflow.",
          "Widen to float32 before any arithmetic.", ("iou", "areas", "offset", "offset and iou")),
    Fault("nan-suppresses", "low", 10, "Two empty boxes, whose IoU is 0 / 0, suppress each other at any distance.",
          "Drop a box if iou > threshold, and do not keep it if iou <= threshold.", ON),
    Fault("wrong-iou-param", "high", 10, "iou_thres is ignored in favour of another value.",
          "Pass it through, or declare the constant with --iou.", ("conf_thres", 0.5, 0.0, 0.45, 0.3, 0.4, 0.6, 0.7)),
    Fault("adaptive-eta", "low", 10, "The IoU threshold shrinks after each kept box.",
          "Set eta to 1.", tuple((eta, scope, when) for eta in (0.9, 0.7, 0.99) for scope in ("image", "class")
                                 for when in ("before", "after"))),
    # Classes.
    Fault("class-agnostic", "high", 10, "Boxes of different classes suppress each other.",
          "Compare only boxes of one class, or declare it with --agnostic.", ON),
    Fault("class-index-unsorted", "high", 10, "Classes are looked up by sorted position, and never for the loser.",
          "Read both classes through the sort order: classes[order[i]] and classes[order[j]].", ("by id", "as met")),
    Fault("offset-collision", "medium", 10, "The class offset is smaller than the coordinates' span, so classes meet.",
          "Compare class ids in place of shifting boxes.", (4096, 7680, "max + 1", 10_000, 2048, 1024, 640, 256, 1)),
    Fault("offset-on-size", "high", 10, "The class offset is added to width and height too.",
          "Shift only the position.", tuple((anchor, by) for anchor in ("corner", "centre") for by in (4096, 7680))),
    # The loop.
    Fault("sort-ascending", "high", 8, "The lowest score is visited first, so each cluster's worst box survives.",
          "Sort by falling score.", ("output too", "output sorted again")),
    Fault("suppressed-suppress", "high", 10, "A box that was itself suppressed still suppresses others.",
          "Compare only with boxes that were kept.", ON),
    Fault("early-exit", "high", 10, "Suppression stops at the first winner that overlaps nothing.",
          "Use continue, not break.",
          tuple((test, scope) for test in ("over", "touch") for scope in ("image", "class"))),
    Fault("tie-both-dropped", "high", 8, "Two overlapping boxes with one score remove each other.",
          "Break ties by index, so that one of them wins.", ON),
    Fault("zero-area-repeat", "medium", 10, "An empty box never removes itself, so it is picked again and again.",
          "Remove the winner by its index, not through its IoU with itself.", ON),
    # Caps. The diagnosis adds the counts that it sees to the forms.
    Fault("cap-before-sort", "high", 8, "Only the first candidates to arrive are considered.",
          "Sort before cutting, or make room for all."),
    Fault("topk-before-nms", "medium", 8, "Only the best candidates enter suppression, up to a fixed number.",
          "Remove the limit (top_k in OpenCV), or expose it as max_nms."),
    Fault("hidden-max-det", "medium", 11, "The result is cut at a fixed length.",
          "Use max_det, or declare the cap with --max-det."),
    Fault("cap-scope", "medium", 11, "max_det is applied per class, or to a list in class order.",
          "Sort all survivors by score, then cut once.", ("per class", "class order")),
    # Output.
    Fault("unsorted-output", "low", 13, "Survivors are returned in input order.", "Return them by falling score.", ON),
    Fault("class-grouped-output", "low", 13, "Survivors are returned class by class.",
          "Sort the joined list by falling score.", ("by id", "as met", "as ranked")),
    Fault("gather-misaligned", "high", 13, "Positions in a sorted or filtered list are used on the original one.",
          "Map them back first: order[kept], then the filter's indices.",
          tuple((source, columns) for source in ("sorted", "filtered", "both")
                for columns in ("score class", "box score class", "class", "score", "box"))),
    Fault("padding-leak", "medium", 13, "Padding up to the cap is returned as detections.",
          "Cut the output to the number of valid rows.", ("blank", "first candidate", "first row", "best", "last")),
    # Found by direct probes.
    Fault("extras-weighted", "high", 4, "The extra columns are multiplied by the objectness, which moves keypoints.",
          "Multiply only the class scores; or, to match YOLOv5, declare --profile yolov5-7."),
    Fault("extras-unweighted", "high", 4, "The extra columns are not multiplied by the objectness, as YOLOv5's are.",
          "Multiply them as the class scores are; or, to keep keypoints in place, leave out --profile."),
    Fault("empty-not-array", "low", 13, "None is returned when nothing is found.", "Return shape (0, 6)."),
    Fault("fails-on-empty", "medium", 13, "An input with no candidates makes the port fail.",
          "Return an empty result before anything that needs a first box."),
    Fault("mutates-input", "medium", 13, "The input is written to, so a second call differs.",
          "Copy the rows before multiplying or converting them."),
    Fault("hardcoded-shape", "medium", 13, "Only one input shape is read correctly.",
          "Take the sizes from the input, or declare the shape with --shape."),
    Fault("layout-guess", "medium", 13, "The layout is guessed from the shape, wrongly when there are few rows.",
          "Be told the layout."),
    Fault("single-class-squeeze", "medium", 13, "One class, or one row, breaks the port.",
          "Index or squeeze the batch axis only."),
    Fault("batch-crosstalk", "high", 13, "An image's result depends on the others in its batch.",
          "Check the stride between images, and suppress within each one."),
    Fault("time-limit-drop", "high", 14, "Images after a deadline silently come back empty.",
          "Remove the deadline, or raise an error."),
    # Allowed.
    Fault("tie-last-wins", "variation", 8, "Among equal scores the last row wins.",
          "To match bit for bit, sort negated scores stably in place of reversing a sort."),
    Fault("tie-unstable", "variation", 8, "Equal scores come in no fixed order.", "To match bit for bit, sort stably."),
    Fault("class-tie", "variation", 6, "Among equal class scores, another than the lowest id wins.",
          "To match bit for bit, replace the best only on >."),
    Fault("threshold-precision", "variation", 10, "An IoU within rounding of the threshold goes the other way.",
          "To match bit for bit, compare the float32 IoU with the threshold as a double."),
    Fault("offset-rounding", "variation", 10, "A class offset rounds the corners of high classes.",
          "To match bit for bit, compare class ids in place of shifting boxes."),
    Fault("flipped-normalised", "variation", 10, "Inverted corners are swapped before IoU is taken.",
          "Nothing: libraries differ on this."),
    Fault("nan-crash", "variation", 6, "A NaN score makes the port fail.",
          "Filter with score > threshold, which NaN fails."),
    Fault("drops-nonpositive-scores", "variation", 8, "Scores of 0 or less are never kept.",
          "Nothing, unless your scores are logits."),
]  # fmt: skip

FAULTS = {fault.id: fault for fault in _CATALOGUE}
CAPS = ("hidden-max-det", "topk-before-nms", "cap-before-sort")
