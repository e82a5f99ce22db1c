"""Eager calls on tensors: what is prepared once, and what must not be."""

import numpy as np
import pytest

import nmsref
from nmsref import compat, dispatch, scenes

torch = pytest.importorskip("torch")

on_each_device = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
HEAD = scenes.head(np.random.default_rng(0), rows=300, classes=3)[None]


@pytest.fixture
def preparations(monkeypatch):
    """A list that gets an item whenever a call is prepared."""
    asked, prepare = [], dispatch._prepare
    monkeypatch.setattr(dispatch, "_prepare", lambda *given: asked.append(given) or prepare(*given))
    dispatch._slot.cache_clear()
    return asked


def test_each_kind_of_call_is_prepared_once(preparations):
    for _ in range(2):
        tensor = torch.tensor(HEAD)
        for prediction in (tensor, tensor.half(), tensor[:, :100], tensor.mT.contiguous().mT):
            nmsref.non_max_suppression(prediction, return_index=True)
        for options in [
            {"backend": "reference"},
            {"classes": {1, 2}},
            {"classes": [0, 1]},
            {"classes": np.array([0, 2])},
            {"conf_thres": [0.1, 0.2, 0.3]},
            {"conf_thres": {1: 0.5}},
            {"conf_thres": {2: 0.5}},
            {"class_groups": [[0, 1]]},
            {"class_groups": [[0], [1]]},
        ]:
            nmsref.non_max_suppression(tensor, **options)
        assert len(preparations) == 13


def test_only_so_many_preparations_are_kept(preparations):
    for max_det in [*range(dispatch.MOST_PREPARED), 0]:
        nmsref.non_max_suppression(torch.tensor(HEAD), max_det=max_det)
    assert len(preparations) == dispatch.MOST_PREPARED + 1


@on_each_device
def test_settings_that_change_in_place_are_read_again(device):
    tensor = torch.tensor(HEAD, device=device)
    level, cap, classes = torch.tensor(0.0), torch.tensor(0), [0]
    cases = [{"conf_thres": level}, {"conf_thres": (level,) * 3}, {"agnostic": cap}, {"classes": classes}]
    before = [len(nmsref.non_max_suppression(tensor, iou_thres=0.01, **options)[0]) for options in cases]
    level += 1
    cap += 1
    classes += [1, 2]
    after = [len(nmsref.non_max_suppression(tensor, iou_thres=0.01, **options)[0]) for options in cases]
    assert [old != new for old, new in zip(before, after, strict=True)] == [True] * len(cases)


def test_an_equal_setting_of_the_wrong_type_is_still_refused():
    nmsref.non_max_suppression(HEAD, max_det=3)
    with pytest.raises(TypeError, match="max_det must be an integer"):
        nmsref.non_max_suppression(HEAD, max_det=3.0)


@on_each_device
def test_a_gradient_comes_and_goes(device):
    tensor = torch.tensor(HEAD, device=device)
    for function in (nmsref.non_max_suppression, lambda x: compat.ultralytics_non_max_suppression(x[..., :6])):
        [plain], [with_gradient] = function(tensor), function(tensor.clone().requires_grad_())
        assert torch.equal(plain, with_gradient)
        assert not with_gradient.requires_grad


@on_each_device
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_class_ids_in_floating_point_must_be_whole(device, dtype):
    boxes = torch.tensor([[0.0, 0, 1, 1]] * 3, device=device)

    def kept(*ids):
        idxs = torch.tensor(ids, dtype=getattr(torch, dtype), device=device)
        return nmsref.batched_nms(boxes, boxes[:, 2], idxs, 0.5).tolist()

    assert kept(-3, 256, -3) == [0, 1]
    for bad in (0.5, np.nan, np.inf, -np.inf, 1e30):
        with pytest.raises(ValueError, match="whole numbers"):
            kept(0, 1, bad)


def test_a_view_that_is_still_to_be_negated_is_not_taken_for_another():
    """Both have the same strides, but the second reaches NumPy as a dense copy."""
    head = torch.tensor(HEAD)
    plain, negated = torch.complex(head, head).imag, torch.complex(head, -head).conj().imag
    assert (plain.stride(), negated.is_neg()) == (negated.stride(), True)
    for view in (plain, negated):
        assert torch.equal(nmsref.non_max_suppression(view)[0], nmsref.non_max_suppression(head)[0])
