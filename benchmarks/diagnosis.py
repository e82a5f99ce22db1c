"""How often `nmsref check` names planted faults: `python benchmarks/diagnosis.py FAULTS_AT_ONCE [DRAWS_PER_PORT]`."""

import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from port_list import PORTS, check_port, draw_faults

if __name__ == "__main__":
    at_once, draws, rng = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5, random.Random(3)
    jobs = [(name, draw_faults(name, rng, at_once)) for name in PORTS for _ in range(draws)]
    jobs = [(name, [fault]) for name in PORTS for fault in PORTS[name]["faults"]] if at_once == 1 else jobs
    right, false, seconds = 0, 0, []
    with tempfile.TemporaryDirectory() as folder:
        for name, planted in jobs:
            start = time.perf_counter()
            result = check_port(name, planted, folder)
            seconds.append(time.perf_counter() - start)
            faults, variations = ({each["id"] for each in result[key]} for key in ("faults", "variations"))
            missed, extra = set(planted) - faults - variations, faults - set(planted)
            right, false = right + len(planted) - len(missed), false + len(extra)
            if missed or extra:
                print(f"{name} with {planted}: missed {sorted(missed)}, false {sorted(extra)}", flush=True)
    print(
        f"{right} of {at_once * len(jobs)} named, {false} false; "
        f"median {median(seconds):.1f} s, most {max(seconds):.1f} s"
    )
