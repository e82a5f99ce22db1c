"""The operators `torch.ops.nmsref.*`. Import this module before loading a saved graph that holds one.

Each has a body, which calls the public function, and a fake, which gives the shapes of the results while torch
compiles. Its last two arguments are its settings, as `torch_settings.encode` writes them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.onnx

from nmsref import api, compat
from nmsref.detections import Detections
from nmsref.integrations import torch_fakes as fakes
from nmsref.integrations.torch_settings import decode, decode_image_size, decode_profile
from nmsref.postprocessor import from_description

_FIRST_ONNX_OPSET = 1

_library = torch.library.Library("nmsref", "DEF")
torch.export.register_dataclass(Detections, serialized_type_name="nmsref.Detections")


def _define(schema: str, body: Callable[..., Any], fake: Callable[..., Any], capturable: bool = False) -> None:
    """Register an operator, in whose schema `...` stands for the settings. `body` and `fake` get those by name.

    It is `capturable` in a CUDA graph if the host reads no tensor, not even a count.
    """
    name = schema.partition("(")[0]

    @torch.compiler.disable  # After a graph break, torch.compile would read the body, and find the operator again.
    def run_body(*arguments: Any) -> Any:
        return body(*arguments[:-2], **decode(*arguments[-2:]))

    def run_fake(*arguments: Any) -> Any:
        if torch.onnx.is_in_onnx_export():
            _refuse_onnx()
        return fake(*arguments[:-2], **decode(*arguments[-2:]))

    tags = [torch.Tag.pt2_compliant_tag]
    if not capturable and hasattr(torch.Tag, "cudagraph_unsafe"):  # Older versions of torch lack it.
        tags.append(torch.Tag.cudagraph_unsafe)
    _library.define(schema.replace("...", "str settings, Tensor[] tensors"), tags=tags)
    _library.impl(name, run_body, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # Results carry no gradient.
    torch.library.register_fake(f"nmsref::{name}", run_fake, lib=_library)
    if hasattr(torch.onnx, "register_custom_op_symbolic"):  # The tracing exporter, which torch has deprecated.
        torch.onnx.register_custom_op_symbolic(f"nmsref::{name}", _refuse_onnx, _FIRST_ONNX_OPSET)


def _refuse_onnx(*_: Any) -> NoReturn:
    raise RuntimeError(
        "nmsref cannot go through torch.onnx. Export the model without it, then append the suppression as standard "
        "ONNX operators: nmsref export with_nms.onnx --model model.onnx"
    )


def _non_max_suppression(
    prediction: torch.Tensor, images: int | None, profile: Any = "default", **settings: Any
) -> list[torch.Tensor]:
    _check_batch(prediction, images)
    detections, rows = api.non_max_suppression(
        prediction, return_index=True, profile=decode_profile(profile), **settings
    )
    return detections + rows


def _ultralytics(prediction: torch.Tensor, images: int | None, **settings: Any) -> list[torch.Tensor]:
    _check_batch(prediction, images)
    detections, rows = compat.ultralytics_non_max_suppression(prediction, return_idxs=True, **settings)
    return detections + rows


def _postprocess(
    outputs: list[torch.Tensor], description: str, sizes: list[int], images: int | None, image_size: Any
) -> list[torch.Tensor]:
    """Image after image, the fields of `Detections` that are not None."""
    _check_batch(outputs[0], images)
    found = from_description(description)(outputs, decode_image_size(sizes, image_size))
    return [field.contiguous() for detections in found for field in vars(detections).values() if field is not None]


def _padded(
    outputs: list[torch.Tensor], description: str, sizes: list[int], image_size: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    return from_description(description).padded(outputs, decode_image_size(sizes, image_size))


def _check_batch(batch: torch.Tensor, images: int | None) -> None:
    if images is not None and images != len(batch):
        raise ValueError(
            f"this graph was traced on a batch of {images} and returns a list of that length, but got a batch of "
            f"{len(batch)}; trace it again, or use Postprocessor.padded, which takes any batch size"
        )


_BATCH = "(Tensor prediction, ...) -> Tensor[]"
"""Each image's detections, then each image's rows. torch.export.load can fail on a pair of lists."""
_HEAD = "(Tensor[] outputs, str postprocessor, SymInt[] image_sizes, ...)"

_define("nms(Tensor boxes, Tensor scores, ...) -> Tensor", api.nms, fakes.indices)
_define("batched_nms(Tensor boxes, Tensor scores, Tensor idxs, ...) -> Tensor", api.batched_nms, fakes.indices)
_define("nms_rotated(Tensor boxes, Tensor scores, ...) -> Tensor", api.nms_rotated, fakes.indices)
_define("soft_nms(Tensor boxes, Tensor scores, ...) -> (Tensor, Tensor)", api.soft_nms, fakes.soft_nms)
_define(f"non_max_suppression{_BATCH}", _non_max_suppression, fakes.non_max_suppression)
_define(f"ultralytics_non_max_suppression{_BATCH}", _ultralytics, fakes.ultralytics)
_define(f"postprocess{_HEAD} -> Tensor[]", _postprocess, fakes.postprocess)
_define(f"padded{_HEAD} -> (Tensor, Tensor)", _padded, fakes.padded, capturable=True)
# The host reads sizes that are tensors. A CUDA graph would replay the values that it first saw.
_define(f"padded_with_size_tensors{_HEAD} -> (Tensor, Tensor)", _padded, fakes.padded)
