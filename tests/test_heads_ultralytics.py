"""`Postprocessor` against ultralytics' own predictor: on what its models output, as raw maps, and through ONNX."""

import re

import numpy as np
import pytest
from tiny_models import exported, model

import nmsref
from nmsref import arrays

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")
ops = pytest.importorskip("ultralytics.utils.ops")

PIXELS, SHARE_OF_MASK, MAX_DET, CONF, IOU = 0.01, 0.999, 30, 0.003, 0.5

PICTURES = [(160, 160), (90, 160), (333, 251), (481, 640), (57, 200)]
"""At an input of 160, their padding needs each of the zooms of rule 28."""

CONFIGS = [
    *[(f"yolo11n{task}.yaml", False) for task in ("", "-seg", "-pose", "-obb")],
    *[(f"yolo26n{task}.yaml", True) for task in ("", "-seg", "-pose", "-obb")],
    *[(f"yolo26n{task}.yaml", False) for task in ("-pose", "-obb")],
    ("yolov10n.yaml", True),
]


class Recorder:
    """Runs the predictor, and keeps what the model's last layers gave it."""

    def __init__(self, config, end_to_end):
        self.detector, self.end_to_end, self.seen = model(config), end_to_end, {}
        self.predict(np.zeros((32, 32, 3), np.uint8))  # The predictor makes its own, fused model on first use.
        self.last = self.detector.predictor.model.model.model[-1]
        assert self.last.end2end == end_to_end
        names = ["cv2", "cv3", "cv4_kpts" if hasattr(self.last, "cv4_kpts") else "cv4"]
        branches = [getattr(self.last, f"one2one_{name}" if end_to_end else name, None) for name in names]
        self.layers = [layer for branch in branches if branch is not None for layer in branch]
        for layer in branches[1]:  # Untrained logits can be huge, and scores of exactly 1 have no agreed order.
            layer.register_forward_hook(lambda _, __, logits: logits.asinh() - 3)
        for layer in [self.last, *self.layers]:
            layer.register_forward_hook(self.record)

    def record(self, layer, _, output):
        output = output[0] if layer is self.last else output
        # Copied, because the predictor works in place.
        self.seen[layer] = [each.clone() for each in (output if isinstance(output, tuple) else [output])]

    def predict(self, picture, rect=True):
        settings = {"conf": CONF, "iou": IOU, "max_det": MAX_DET, "nms": False if self.end_to_end else None}
        return self.detector.predict(picture, imgsz=160, rect=rect, retina_masks=True, verbose=False, **settings)[0]

    def outputs(self):
        """The decoded outputs, and the raw maps. Both end with the prototypes, if there are any."""
        decoded = self.seen[self.last]
        return decoded, [self.seen[layer][0] for layer in self.layers] + decoded[1:]


@pytest.mark.parametrize(("config", "end_to_end"), CONFIGS)
def test_the_predictor_gives_the_same(config, end_to_end):
    recorder, compared = Recorder(config, end_to_end), 0
    for number, size in enumerate(PICTURES):
        picture = np.random.default_rng(number).integers(255, size=(*size, 3), dtype=np.uint8)
        wanted = recorder.predict(picture, rect=number % 2 == 0)
        decoded, maps = recorder.outputs()
        described = {
            "num_classes": recorder.last.nc,
            "input_size": [8 * cells for cells in maps[0].shape[2:]],
            "task": recorder.detector.task,
            "keypoint_shape": getattr(recorder.last, "kpt_shape", None),
        }
        options = {"conf_thres": CONF, "iou_thres": IOU, "max_det": MAX_DET, "profile": "ultralytics"}
        head = nmsref.Head("end2end" if end_to_end else "yolov8", **described)
        assert_close(nmsref.Postprocessor(head, **options)(decoded, size)[0], wanted)

        if end_to_end:  # The model keeps its best pairs of cell and class, and suppresses none.
            options |= {"iou_thres": 1.0, "multi_label": True, "profile": "default"}
        head = nmsref.Head("yolov8-maps", **described)
        assert_close(nmsref.Postprocessor(head, **options)(maps, size)[0], wanted)
        compared += len(wanted)
    assert compared >= 3 * len(PICTURES)


EXPORTS = [
    ("yolo11n.yaml", "yolov8", {}),
    ("yolo11n-seg.yaml", "yolov8", {"dynamic": True}),
    ("yolo11n-pose.yaml", "yolov8", {"quantize": 16}),
    ("yolo11n-obb.yaml", "yolov8", {}),
    ("yolov8n-p2.yaml", "yolov8", {"dynamic": True}),
    ("yolov8n-p6.yaml", "yolov8", {}),
    ("yolov8n-pose.yaml", "end2end", {"nms": True, "conf": CONF}),
    ("yolo26n-seg.yaml", "end2end", {"nms": False}),
    ("yolo26n-obb.yaml", "end2end", {"nms": False, "dynamic": True, "max_det": MAX_DET}),
    ("yolov10n.yaml", "end2end", {"nms": False}),
]
INPUT_SIZE = (128, 192)
RUNTIMES_SIGMOID = 2e-7
"""ONNX Runtime approximates the sigmoid, to an absolute error. It shows only where nmsref works out its own."""


@pytest.mark.parametrize(("config", "layout", "settings"), EXPORTS, ids=[config for config, *_ in EXPORTS])
def test_the_predictor_gives_the_same_through_onnx(config, layout, settings, tmp_path):
    """The predictor runs the exported file. Its maps come from that file cut short, with the metadata left in."""
    onnxruntime = pytest.importorskip("onnxruntime")
    from ultralytics import YOLO

    source = model(config, size=128)
    last = source.model.model[-1]
    for layer in [*last.cv3, *(getattr(last, "one2one_cv3", None) or [])]:
        layer.append(Tamed())
    whole = exported(source, tmp_path, imgsz=INPUT_SIZE, **settings)
    head = nmsref.Head.from_onnx(whole)
    assert (head.layout, head.task, head.input_size) == (layout, source.task, INPUT_SIZE)
    assert head.names == tuple(source.names.values())
    assert head.strides == tuple(last.stride.tolist())

    options = {"conf_thres": CONF, "iou_thres": IOU, "max_det": MAX_DET, "profile": "ultralytics"}
    files = {whole: options}
    if "quantize" not in settings and not settings.get("nms"):  # Those decode in float16, or by another NMS.
        unsuppressed = {"iou_thres": 1.0, "multi_label": True, "profile": "default"}
        files[cut_before_decoding(whole, last, "dynamic" in settings)] = options | (
            unsuppressed if layout == "end2end" else {}
        )
    sessions = {path: onnxruntime.InferenceSession(path) for path in files}

    detector, compared = YOLO(whole, task=source.task), 0
    for number, size in enumerate(PICTURES):
        picture = np.random.default_rng(number).integers(255, size=(*size, 3), dtype=np.uint8)
        [wanted] = detector.predict(
            picture, imgsz=INPUT_SIZE, conf=CONF, iou=IOU, max_det=MAX_DET, retina_masks=True, verbose=False
        )
        images = detector.predictor.preprocess([picture]).numpy()
        for path, session in sessions.items():
            head = nmsref.Head.from_onnx(path, input_size=images.shape[2:] if "dynamic" in settings else None)
            outputs = [torch.from_numpy(output) for output in session.run(None, {"images": images})]
            [found] = nmsref.Postprocessor(head, **files[path])(outputs, size)
            assert_close(found, wanted, score_error=0 if path == whole else RUNTIMES_SIGMOID)
        compared += len(wanted)
    assert compared >= 3 * len(PICTURES)


class Tamed(torch.nn.Module):
    """Keeps scores away from 1, as the `Recorder` does, but with operators that can be exported."""

    def forward(self, logits):
        return logits.sign() * logits.abs().log1p() - 3


def cut_before_decoding(path, last, dynamic):
    """The same file, but that it outputs the end of each of the last layer's branches, and any prototypes."""
    onnx = pytest.importorskip("onnx")
    cut, ends = onnx.load(path), {}
    for node in cut.graph.node:
        if branch := re.match(rf"/model\.{last.i}/((one2one_)?cv[234](_kpts)?\.\d)/", node.name):
            ends[branch[1]] = node.output[0], int(last.stride[int(branch[1][-1])])
    del cut.graph.output[0]
    for name, stride in ends.values():
        shape = None if dynamic else [1, None, *(side // stride for side in INPUT_SIZE)]
        cut.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    onnx.save(cut, path.with_name("maps.onnx"))
    return path.with_name("maps.onnx")


def assert_close(found, wanted, score_error=0):
    if found.masks is not None:  # The predictor drops a detection whose mask is empty.
        filled = found.masks.any(dim=(1, 2))
        found = nmsref.Detections(*(field if field is None else field[filled] for field in vars(found).values()))
    theirs = wanted.boxes if found.angles is None else wanted.obb
    assert found.classes.tolist() == theirs.cls.tolist()
    np.testing.assert_allclose(found.scores, theirs.conf, rtol=1e-6, atol=score_error)
    np.testing.assert_allclose(found.boxes, theirs.data[:, :4], rtol=0, atol=PIXELS)
    if found.angles is not None:
        np.testing.assert_allclose(found.angles, theirs.data[:, 4], rtol=0, atol=1e-6)
    if found.keypoints is not None:
        np.testing.assert_allclose(found.keypoints[..., :2], wanted.keypoints.data[..., :2], rtol=0, atol=PIXELS)
        np.testing.assert_allclose(found.keypoints[..., 2], wanted.keypoints.data[..., 2], rtol=0, atol=1e-6)
    if found.masks is not None and len(found.masks):
        assert (found.masks == wanted.masks.data).float().mean(dim=(1, 2)).min() >= SHARE_OF_MASK


@pytest.mark.parametrize("size", [(1080, 1920), (640, 640), (480, 640), (427, 640), (500, 375), (424, 640), (31, 997)])
def test_masks_of_pure_noise_over_the_whole_picture(size):
    """The hardest case: any difference in where the prototypes are sampled flips pixels everywhere."""
    rng = np.random.default_rng(0)
    rows = np.hstack([[[-9, -9, 999, 999, 0.9, 0]] * 2, rng.normal(size=(2, 32))]).astype(np.float32)
    prototypes = rng.normal(size=(32, 160, 160)).astype(np.float32)
    post = nmsref.Postprocessor(nmsref.Head("end2end", num_classes=1, task="segment"))
    [found] = post([rows[None], prototypes[None]], size)
    wanted = ops.process_mask_native(*(torch.from_numpy(each) for each in (prototypes, rows[:, 6:], found.boxes)), size)
    assert 0.4 < found.masks.mean() < 0.6
    assert (found.masks == arrays.to_numpy(wanted)).mean() >= SHARE_OF_MASK


def test_the_letterbox_of_many_sizes():
    post = nmsref.Postprocessor(nmsref.Head("end2end", num_classes=1, input_size=(384, 640)))
    rows = torch.tensor([[[301.5, 180.25, 333.0, 201.0, 0.9, 0], [-4, 3, 700, 380, 0.8, 0]]])
    for size in np.random.default_rng(0).integers(1, 2000, (300, 2)).tolist():
        assert torch.equal(post(rows, size)[0].boxes, ops.scale_boxes((384, 640), rows[0, :, :4].clone(), size))
