"""What the conformance tests share."""

import numpy as np
import strategies
from hypothesis import strategies as st

import nmsref
from nmsref import backends, reference
from nmsref.backends.cpu.rank import MAX_BUCKET_BITS, SMALL_BUCKET
from nmsref.backends.cpu.simd.lanes import WIDTH
from nmsref.backends.cpu.suppress import UNBINNED, UNINDEXED
from nmsref.options import resolve

EDGES = [WIDTH, 2 * WIDTH, SMALL_BUCKET, UNBINNED, 256, UNINDEXED, 1024]
SIZES = sorted({0, 1, 2, 3, 7, 700, 2500} | {edge + step for edge in EDGES for step in (-1, 0, 1)})
"""Every size at which a kernel changes path, and its neighbours."""
LARGE = (1 << MAX_BUCKET_BITS) + 300


def dtypes(backend):
    return backends.load(backend).dtypes


def box_inputs(backend, max_boxes):
    sizes = [size for size in SIZES if size <= max_boxes]
    return strategies.small_boxes(dtypes(backend)) | strategies.many_boxes(sizes, dtypes(backend))


def calls(backend, max_boxes):
    sizes = st.sampled_from([[size for size in SIZES if size <= limit] for limit in (min(33, max_boxes), max_boxes)])
    return sizes.flatmap(lambda sizes: strategies.calls(sizes, dtypes(backend)))


def detect(backend, prediction, **options):
    return nmsref.non_max_suppression(prediction, return_index=True, backend=backend, **options)


def expected(prediction, labels=None, **options):
    """Straight from the reference, so that the public function's own handling of labels is tested too."""
    resolved = resolve(prediction.shape, **options)
    tables = [np.array(rows, float).reshape(-1, 5) for rows in labels] if labels else [None] * len(prediction)
    results = [reference.detect(image, resolved, table) for image, table in zip(prediction, tables, strict=True)]
    return [detections for detections, _ in results], [rows for _, rows in results]


def fields(detections):
    return list(vars(detections).values())


def assert_same(actual, wanted, merged=False):
    """Bit for bit (any NaN is NaN), but for the tolerance of rule 12 on merged coordinates."""
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    if merged:
        scale = np.abs(np.where(np.isfinite(wanted[:, :4]), wanted[:, :4], 0)).max(axis=1, keepdims=True)
        assert np.isclose(actual[:, :4], wanted[:, :4], rtol=0, atol=1e-6 * scale, equal_nan=True).all()
        actual, wanted = actual[:, 4:], wanted[:, 4:]
    np.testing.assert_array_equal(actual, wanted)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(wanted[wanted == 0]))


def assert_same_results(actual, wanted, merged=False):
    for found, detections in zip(actual[0], wanted[0], strict=True):
        assert_same(found, detections, merged)
    for found, rows in zip(actual[1], wanted[1], strict=True):
        assert_same(found, rows)
