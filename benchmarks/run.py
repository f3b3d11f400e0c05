"""Times value-and-gradient for stadt and its peers. Exits with 1 if any tool fails or is wrong."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict
from pathlib import Path

from workloads import FAMILIES, FAMILY_OF

TUNING_PREFIXES = ("OPENBLAS_", "OMP_", "MKL_", "XLA_", "NUMBA_", "MALLOC_")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or families (default: all)")
    parser.add_argument("--tools", help="comma-separated (default: all)")
    parser.add_argument("--seconds", type=float, default=4.0, help="timing budget a workload")
    parser.add_argument("--cores", type=int, help="run on this many cores (Linux; default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.cores is not None:
        if options.cores < 1 or not hasattr(os, "sched_setaffinity"):
            parser.error("--cores needs Linux and a positive number")
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.cores :])

    # Libraries size their thread pools on import, so these must follow the choice of cores.
    import numpy as np
    from measure import measure
    from report import render
    from tools import TOOLS

    names = [name for word in options.names or FAMILIES for name in FAMILIES.get(word, (word,))]
    labels = options.tools.split(",") if options.tools else list(TOOLS)
    for chosen, known in ((names, [*FAMILIES, *FAMILY_OF]), (labels, list(TOOLS))):
        if unknown := [word for word in chosen if word not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")

    setup = {"python": platform.python_version(), "numpy": np.__version__}
    tools = {}
    for label in labels:
        try:
            setup[TOOLS[label].package] = TOOLS[label].load()
        except ImportError as error:
            print(f"skipping {label}: {error}")
        else:
            tools[label] = TOOLS[label]
    setup["cores"] = str(options.cores or "all")
    setup |= {key: value for key, value in os.environ.items() if key.startswith(TUNING_PREFIXES)}
    print(", ".join(f"{key} {value}" for key, value in setup.items()), end="\n\n")

    rows = []
    for name in dict.fromkeys(names):
        print(f"timing {name}", file=sys.stderr)
        rows.append(measure(name, tools, options.seconds))
    print(render(rows, list(tools)))
    if options.json:
        document = {"setup": setup, "workloads": [asdict(row) for row in rows]}
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(any(r.status in ("wrong", "error") for row in rows for r in row.results.values()))


if __name__ == "__main__":
    sys.exit(main())
