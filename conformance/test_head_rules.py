"""Small heads whose results are worked out from the rules of docs/heads.md, not recorded from any code."""

import math

import numpy as np
import pytest

from nmsref import Frame, Head, Postprocessor, backends

LOW = -20.0
THREE_QUARTERS = math.log(3)
"""The logit whose sigmoid is 0.75. That of 0 is 0.5."""


def run(backend, head, outputs, image_size=None, **options):
    outputs = [each if isinstance(each, np.ndarray) else np.array(each, np.float32) for each in outputs]
    [found] = Postprocessor(head, backend=backend, **options)(outputs, image_size)
    return found


def needs(backend, feature):
    if feature not in backends.load(backend).features:
        pytest.skip(f"{backend} lacks {feature}")


def one_cell(values, height=2, width=3, y=1, x=2):
    """A map, channels first, in which only one cell scores."""
    cells = np.full((1, len(values), height, width), LOW, np.float32)
    cells[0, :, y, x] = values
    return cells


def grid_head(layout, **described):
    """2 x 3 cells. `one_cell` fills the one whose corner is at x = 16, y = 8."""
    return Head(layout, **{"num_classes": 1, "input_size": (16, 24), "strides": [8]} | described)


def assert_near(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-6)


def test_rows_count_by_rising_stride_then_anchor_y_x(backend):
    head = Head(
        "yolov5-maps", num_classes=1, input_size=(16, 32), strides=[16, 8], anchors=[[4, 4, 6, 6], [2, 2, 3, 3]]
    )
    coarse = one_cell([LOW] * 6 + [0, 0, 0, 0, 9, 9], 1, 2, y=0, x=1)
    fine = one_cell([LOW] * 6 + [0, 0, 0, 0, 9, 1], 2, 4, y=1, x=2)
    found = run(backend, head, [coarse, fine])
    assert found.rows.tolist() == [16 + 2 + 1, 8 + 4 + 2]
    assert found.boxes.tolist() == [[21, 5, 27, 11], [18.5, 10.5, 21.5, 13.5]]


def test_codes_are_dequantised_output_by_output(backend):
    needs(backend, "corners")
    head = Head("boxes-scores", num_classes=2, scale=[2.5, 1 / 256], zero_point=[-128, 3])
    found = run(backend, head, [np.int8([[[-128, -124, 0, 127]]]), np.uint8([[[3, 195]]])])
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[0, 10, 320, 637.5]], [0.75])
    assert found.classes.tolist() == [1]


def test_unit_coordinates_scale_by_width_and_height(backend):
    described = {"input_size": (100, 200), "coordinates": "unit", "task": "pose", "keypoint_shape": (1, 3)}
    found = run(
        backend, Head("yolov8-rows", num_classes=1, **described), [[[[0.5, 0.5, 0.25, 0.5, 1, 0.25, 0.75, 0.5]]]]
    )
    assert (found.boxes.tolist(), found.keypoints.tolist()) == ([[75, 25, 125, 75]], [[[50, 75, 0.5]]])


def test_scores_that_round_to_one_float_tie(backend):
    """Both sigmoids round to 1, so the lower class wins though its logit is smaller."""
    found = run(backend, Head("yolov8-rows", num_classes=2, logits=True), [[[[5, 5, 2, 2, 18, 30]]]])
    assert (found.classes.tolist(), found.scores.tolist()) == ([0], [1])


def test_yolov5_maps(backend):
    """x = (1.5 - 0.5 + 2) * 8, y = (1 - 0.5 + 1) * 8, w = 1.5**2 * 4, h = 1 * 10."""
    head = grid_head("yolov5-maps", anchors=[[(4, 10)]], task="pose", keypoint_shape=(1, 3))
    found = run(backend, head, [one_cell([THREE_QUARTERS, 0, THREE_QUARTERS, 0, THREE_QUARTERS, 0, 1, -0.25, 0])])
    assert_near(found.boxes, [[19.5, 7, 28.5, 17]])
    assert_near(found.scores, [0.375])
    assert found.keypoints.tolist() == [[[(2 - 0.5 + 2) * 8, (-0.5 - 0.5 + 1) * 8, 0.5]]]


def test_maps_that_have_had_their_sigmoid(backend):
    cells = one_cell([0.75, 0.5, 0.75, 0.5, 0.75, 0.5]).clip(0)
    found = run(backend, grid_head("yolov5-maps", anchors=[[(4, 10)]], logits=False), [cells])
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[19.5, 7, 28.5, 17]], [0.375])


def test_darknet_maps(backend):
    """x = (0.75 * 1.5 - 0.25 + 2) * 8, y = (0.5 * 1.5 - 0.25 + 1) * 8, w = 2 * 4, h = 1 * 10."""
    head = grid_head("darknet-maps", anchors=[[(4, 10)]], xy_scale=1.5)
    assert_near(run(backend, head, [one_cell([THREE_QUARTERS, 0, math.log(2), 0, 9, 9])]).boxes, [[19, 7, 27, 17]])


def test_yolox_as_maps_and_as_rows(backend):
    """x = (0.25 + 2) * 8, y = (-0.5 + 1) * 8, w = 2 * 8, h = 1 * 8. Only maps hold logits."""
    box = [0.25, -0.5, math.log(2), 0]
    rows = one_cell([*box, 0.75, 0.5]).reshape(1, 6, 6).mT
    rows[0, :5, 4:] = 0
    for output in (one_cell([*box, THREE_QUARTERS, 0]), rows):
        found = run(backend, grid_head("yolox"), [output])
        assert_near(found.boxes, [[10, 0, 26, 8]])
        assert_near(found.scores, [0.375])
        assert found.rows.tolist() == [5]


BINS = [0, 0, 0, 0, 900, 0, 0, 0, -99, -99, 0, THREE_QUARTERS, -99, 7, -99, -99]
SIDES = [1.5, 0, 2.75, 1]
"""What `BINS` stand for. The cell's centre is at 2.5, 1.5."""


@pytest.mark.parametrize(("box", "keypoint"), [(BINS, [(2 + 2) * 8, (-0.5 + 1) * 8]), (SIDES, [3.5 * 8, 1.25 * 8])])
def test_yolov8_maps_and_yolo26_maps(backend, box, keypoint):
    needs(backend, "corners")
    head = grid_head("yolov8-maps", task="pose", keypoint_shape=(1, 3))
    found = run(backend, head, [one_cell([*box, 0, 1, -0.25, 0])])
    assert_near(found.boxes, [[8, 12, 42, 20]])
    assert (found.scores.tolist(), found.keypoints.tolist()) == ([0.5], [[[*keypoint, 0.5]]])


@pytest.mark.parametrize(("box", "angle"), [(BINS, THREE_QUARTERS), (SIDES, math.pi / 2)])
def test_rotated_boxes_on_maps(backend, box, angle):
    """A quarter turn takes the box's middle, 0.625 right of the cell's centre and 0.5 below, to -0.5, 0.625."""
    needs(backend, "rotated")
    found = run(backend, grid_head("yolov8-maps", task="obb"), [one_cell([*box, 0, angle])])
    assert_near(found.boxes, [[16, 17, 34, 8]])
    assert_near(found.angles, [math.pi / 2])


def test_a_sum_of_scores_is_ignored(backend):
    needs(backend, "corners")
    outputs = [one_cell(SIDES), one_cell([0.5]), one_cell([0])]
    found = run(backend, grid_head("yolov8-maps", logits=False), outputs, check_head=False)
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[8, 12, 42, 20]], [0.5])


def test_corners_stay_exact(backend):
    """Through centre and size, 0.1 would come back as 0.100006."""
    needs(backend, "corners")
    boxes = np.float32([[[0.1, 0.2, 600.7, 333.3]]])
    assert run(backend, Head("boxes-scores", num_classes=1), [boxes, [[[1]]]]).boxes.tolist() == boxes[0].tolist()


@pytest.mark.parametrize(("profile", "keypoint"), [("default", [110, 90]), ("yolov5-7", [55, 45])])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_only_the_yolov5_profiles_multiply_extras_by_objectness(backend, profile, keypoint, dtype):
    step = 0.5 if dtype is np.int16 else 1
    head = Head("yolov5", num_classes=1, task="pose", keypoint_shape=(1, 2), scale=step)
    rows = (np.array([[[100, 100, 50, 50, 0.5, 1, 110, 90]]]) / step).astype(dtype)
    assert run(backend, head, [rows], profile=profile).keypoints.tolist() == [[keypoint]]


def finished(*scores_and_classes):
    """Rows that all have one box."""
    return [[[[1, 2, 3, 4, *each] for each in scores_and_classes]]]


def test_finished_rows_are_filtered_ranked_and_capped_but_not_suppressed(backend):
    needs(backend, "corners")
    head = Head("end2end", num_classes=3)
    rows = finished((0.5, 0), (0.25, 0), (0.9, 2), (0.5, 0), (np.nan, 0), (0.6, 1), (0, -1))
    assert run(backend, head, rows).rows.tolist() == [2, 5, 0, 3]
    assert run(backend, head, rows, classes=[0, 1], max_det=2).rows.tolist() == [5, 0]
    assert run(backend, head, rows, max_nms=1).classes.tolist() == [2]
    needs(backend, "class_thres")
    assert run(backend, head, rows, conf_thres=[0.1, 0.7, 0.1]).rows.tolist() == [2, 0, 3, 1]


@pytest.mark.parametrize("cls", [0.5, -1, 3, np.nan, np.inf])
def test_a_finished_row_needs_a_real_class(backend, cls):
    needs(backend, "corners")
    with pytest.raises(ValueError, match="class"):
        run(backend, Head("end2end", num_classes=3), finished((0.9, 0), (0.5, cls)))


@pytest.mark.parametrize(
    ("resize", "image_size", "box"),
    [
        ("letterbox", (100, 200), [20, 10, 60, 70]),  # Halved, under 25 rows of padding.
        ("letterbox", (98, 200), [20, 10, 60, 70]),  # Of 51 rows, 25 are above.
        ("letterbox", (400, 320), [0, 120, 80, 240]),  # Quartered, after 10 columns.
        ("letterbox-top-left", (200, 100), [20, 60, 60, 120]),
        ("stretch", (400, 50), [5, 120, 15, 240]),
        ("stretch", Frame(900, 900, 0.5, 0.25, 4, 10), [12, 80, 52, 200]),
    ],
)
def test_restoring(backend, resize, image_size, box):
    head = Head("yolov8-rows", num_classes=1, input_size=(100, 100))
    assert run(backend, head, [[[[20, 45, 20, 30, 1]]]], image_size, resize=resize).boxes.tolist() == [box]


def test_clipping_comes_after_suppression_and_only_with_a_size(backend):
    """Clipped first, the two boxes would be one."""
    head = Head("yolov8-rows", num_classes=1, input_size=(10, 20), task="pose", keypoint_shape=(1, 3))
    rows = [[[[10, 5, 24, 12, 0.9, -3, 11, 30], [10, 5, 200, 100, 0.8, np.nan, 5, -1]]]]
    found = run(backend, head, rows, (10, 20))
    assert found.boxes.tolist() == [[0, 0, 20, 10]] * 2
    np.testing.assert_equal(found.keypoints, [[[0, 10, 30]], [[np.nan, 5, -1]]])
    found = run(backend, head, rows)
    assert (found.boxes[0].tolist(), found.keypoints[0].tolist()) == ([-2, -1, 22, 11], [[-3, 11, 30]])


def test_rotated_boxes_are_restored_but_not_clipped(backend):
    needs(backend, "rotated")
    head = Head("end2end", num_classes=1, input_size=(100, 100), task="obb")
    found = run(backend, head, [[[[50, 20, 300, 8, 0.9, 0, 0.5]]]], (100, 200))
    assert (found.boxes.tolist(), found.angles.tolist()) == ([[100, -10, 600, 16]], [0.5])


def picture(mask):
    return ["".join(".#"[pixel] for pixel in line) for line in mask.tolist()]


def test_a_mask_is_interpolated_and_cut_to_its_box(backend):
    """The logits are 2 * (1, 0) - (1, 3) = (1, -3), at x = 1.5 and 5.5. They cross 0 at 2.5."""
    head = Head("yolov8-rows", num_classes=1, input_size=(4, 8), task="segment")
    found = run(backend, head, [[[[3.75, 2, 6.5, 2, 1, 2, -1]]], [[[[1, 0]], [[1, 3]]]]])
    assert found.boxes.tolist() == [[0.5, 1, 7, 3]]
    assert picture(found.masks[0]) == ["........", ".##.....", ".##.....", "........"]


def test_prototypes_in_the_padding_do_not_reach_the_mask(backend):
    head = Head("yolov8-rows", num_classes=1, input_size=(12, 8), task="segment")
    found = run(backend, head, [[[[4, 6, 8, 12, 1, 1]]], [[[[-99, -99], [1, -1], [99, 99]]]]], (3, 6))
    assert picture(found.masks[0]) == ["###..."] * 3


def test_padded_rows(backend):
    head = Head("yolov8-rows", num_classes=2, input_size=(100, 100), task="pose", keypoint_shape=(1, 2))
    rows = np.float32([[[20, 45, 20, 30, 0, 0.5, 15, 35]], [[20, 45, 20, 30, 0.1, 0.1, 15, 35]]])
    padded, counts = Postprocessor(head, max_det=2, backend=backend).padded(rows, (100, 200))
    assert padded.tolist() == [[[20, 10, 60, 70, 0.5, 1, 30, 20], [0] * 8], [[0] * 8] * 2]
    assert counts.tolist() == [1, 0]
