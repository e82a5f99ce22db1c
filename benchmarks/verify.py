"""How long `nmsref verify` takes on a head in which every score is a candidate: `python benchmarks/verify.py`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nmsref

TARGET_SECONDS = 5
OPTIONS = ["--conf", "0.001", "--iou", "0.6", "--multi-label"]

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for rows in (8400, 25200):
        sizes = rng.lognormal(np.log(35), 0.8, (rows, 1)) * rng.lognormal(0, 0.35, (rows, 2))
        head = np.hstack([rng.uniform(0, 640, (rows, 2)), sizes, rng.random((rows, 81))]).astype(np.float32)
        [right] = nmsref.non_max_suppression(head[None], 0.001, 0.6, multi_label=True)
        outputs = {"exact": right, "rounded": right.round(3), "one missing": np.delete(right, 1000, axis=0)}
        for name, output in outputs.items():
            with tempfile.TemporaryDirectory() as folder:
                np.save(Path(folder) / "head.npy", head)
                np.save(Path(folder) / "output.npy", output)
                command = [sys.executable, "-m", "nmsref", "verify", "head.npy", "output.npy", *OPTIONS]
                start = time.perf_counter()
                status = subprocess.run(command, cwd=folder, capture_output=True).returncode
                seconds = time.perf_counter() - start
            print(f"{rows:,} rows, {len(right):,} kept, {name}: status {status}, {seconds:.1f} s of {TARGET_SECONDS}")
