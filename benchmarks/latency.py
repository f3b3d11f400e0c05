"""What a new process pays: importing stadt, and each workload's first call with an empty and a filled disk cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import FAMILY_OF

IMPORT = "import time, numpy; began = time.perf_counter(); import stadt; print(time.perf_counter() - began)"
FIRST_CALL = """
import time, stadt, workloads.{name} as workload
args, began = workload.inputs(), time.perf_counter()
stadt.value_and_grad(workload.numpy_loss, workload.WRT, backend="{backend}")(*args)
print(time.perf_counter() - began)
"""


def seconds(script, cache=""):
    environment = os.environ | {"STADT_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}  # an installation has bytecode
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment))


def main():
    print(f"import stadt, after NumPy: {min(seconds(IMPORT) for _ in range(5)):.2f} s\n")
    print(f"{'seconds':16}{'numpy':>8}{'cold':>8}{'warm':>8}")
    for name in FAMILY_OF:
        with tempfile.TemporaryDirectory() as cache:
            scripts = (FIRST_CALL.format(name=name, backend=backend) for backend in ("numpy", "auto", "auto"))
            print(f"{name:16}" + "".join(f"{seconds(script, cache):8.2f}" for script in scripts), flush=True)


if __name__ == "__main__":
    main()
