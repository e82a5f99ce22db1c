"""Rules 2 to 7: one thread per row appends a key for each of its candidates, counting those that find no room."""

from typing import Any

from nmsref.backends.cuda.job import BFLOAT16, FLOAT16, FLOAT32, FOUND, Job, add_to_counter, make_key, read
from nmsref.backends.cuda.launch import kernel
from nmsref.backends.cuda.target import LIGHT_THREADS, cuda, device, float32, int64
from nmsref.backends.overlap import mul

CLASSES_AT_ONCE = 16


@device
def _is_listed(job: Job, cls: int) -> bool:
    return not job.filtered or job.listed[cls] != 0


@device
def _append(job: Job, image: int, slot: int, score: Any, index: int) -> None:
    if slot < job.key_room:
        job.keys[image * job.key_room + slot] = make_key(score, index)


@device
def _select_row(job: Job, encoding: int, image: int, row: int) -> None:
    start, step = image * job.image_stride + row * job.row_stride, job.column_stride
    weight = float32(1)
    if job.first_class == 5:
        weight = read(job, encoding, start + 4 * step)
        if not weight > job.conf_thres:
            return
    start += job.first_class * step

    best, winner, broken = job.conf_thres, int64(-1), False
    for base in range(0, job.class_count, CLASSES_AT_ONCE):
        hits = int64(0)
        for lane in range(CLASSES_AT_ONCE):  # Unrolled and free of branches, so that the loads overlap.
            cls = min(base + lane, job.class_count - 1)
            score = mul(read(job, encoding, start + cls * step), weight)
            hits |= int64(score > job.conf_thres) << lane
            winner, best = cls if score > best else winner, score if score > best else best
            broken |= score != score
        if job.multi_label and hits:
            for cls in range(base, min(base + CLASSES_AT_ONCE, job.class_count)):
                if hits >> (cls - base) & 1 and _is_listed(job, cls):
                    score = mul(read(job, encoding, start + cls * step), weight)
                    _append(job, image, add_to_counter(job, image, FOUND, 1), score, row * job.class_count + cls)
    if not job.multi_label and winner >= 0 and not broken and _is_listed(job, winner):
        _append(job, image, add_to_counter(job, image, FOUND, 1), best, row * job.class_count + winner)


@kernel(LIGHT_THREADS)
def select(job: Job, _: int) -> None:
    image, row = int64(cuda.blockIdx.z), int64(cuda.blockIdx.x) * LIGHT_THREADS + cuda.threadIdx.x
    if row >= job.row_count:
        return
    if not job.head:
        if job.scores[row] == job.scores[row]:
            _append(job, image, add_to_counter(job, image, FOUND, 1), job.scores[row], row)
    elif job.encoding == FLOAT32:  # A constant encoding leaves no test in the loop.
        _select_row(job, FLOAT32, image, row)
    elif job.encoding == FLOAT16:
        _select_row(job, FLOAT16, image, row)
    else:
        _select_row(job, BFLOAT16, image, row)
