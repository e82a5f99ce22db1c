"""The cuda backend beside torch on the same card: inputs on the device, each call synchronised."""

import harness
import pytest

from nmsref import backends
from nmsref.bench.workloads import WORKLOADS


def contenders(name):
    return ["nmsref", "torchvision"] if name.startswith("boxes") else ["nmsref", "torch-backend", "torch-offsets"]


@pytest.mark.parametrize(("name", "turn", "contender"), harness.runs(WORKLOADS, contenders))
def test_speed(benchmark, request, name, turn, contender):
    if problem := backends.problem("cuda"):
        pytest.skip(problem)
    import torch
    import torchvision

    workload, answer = harness.load(request, name)
    on_gpu = torch.cuda.is_available()
    inputs = [[torch.tensor(array, device="cuda" if on_gpu else "cpu") for array in each] for each in workload.inputs]
    if contender == "torch-offsets":  # One torchvision call for all classes, as the YOLO projects do it.
        function = harness.ours(workload, backend="torch", profile="yolov5-6")
    else:
        function = harness.ours(workload, backend="cuda" if contender == "nmsref" else "torch")

    def call(*arguments):
        if contender == "torchvision":
            result = torchvision.ops.nms(*arguments, workload.options["iou_thres"])
        else:
            result = function(*arguments)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    harness.check_and_time(benchmark, name, contender, call, inputs, answer)
