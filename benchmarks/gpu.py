"""Test the cuda backend on a GPU, time it, and write the results: `python benchmarks/gpu.py`.

It needs no installation and no network: only torch, torchvision, numba-cuda, and the test extra's packages.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    parser.add_argument(
        "--rehearse", action="store_true", help="run in the simulator, on tiny inputs; times mean nothing"
    )
    arguments = parser.parse_args()

    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "NUMBA_ENABLE_CUDASIM": str(int(arguments.rehearse))}
    environment["OMP_NUM_THREADS"] = "1"  # The tests run in many processes.
    sizes = ["--max-boxes=20", "--examples=3"] if arguments.rehearse else ["--examples=200"]

    def pytest(*options):
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--backend=cuda", *sizes, *options]
        if subprocess.run(command, cwd=ROOT, env=environment).returncode:
            sys.exit("failed, so no results are written")

    with tempfile.TemporaryDirectory() as folder:
        report, run = Path(folder, "report.xml"), Path(folder, "run.json")
        suites = ["conformance", *map(str, ROOT.glob("tests/test_torch_*.py"))]
        if arguments.rehearse:
            suites = ["conformance/test_rules.py"]
        workers = f"--numprocesses={min(os.cpu_count(), 12)}"
        pytest(*suites, "-m", "not ports", workers, "-p", "no:benchmark", "--durations=5", f"--junitxml={report}")
        rounds = ["--benchmark-max-time=0.0001", "--benchmark-min-rounds=1"] if arguments.rehearse else []
        rounds = rounds or ["--benchmark-max-time=0.2", "--benchmark-min-rounds=5"]
        pytest("benchmarks/test_gpu_speed.py", f"--benchmark-json={run}", "--benchmark-quiet", *rounds)

        import table
        import torch

        card = "the simulator" if arguments.rehearse else f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
        results = table.summarise(json.loads(run.read_text()), card)
        suite = ElementTree.parse(report).find("testsuite").attrib
    results["conformance"] = {"passed": int(suite["tests"]) - int(suite["skipped"]), "skipped": int(suite["skipped"])}
    arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    print(table.markdown(results), "", *table.gpu_targets(results), f"Written to {arguments.out}", sep="\n")


if __name__ == "__main__":
    main()
