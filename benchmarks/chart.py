"""Draws the ratios that `run.py --json FILE` wrote: python benchmarks/chart.py FILE docs/performance.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(results, picture):
    rows = json.loads(Path(results).read_text())["workloads"][::-1]
    ratios = [row["results"]["stadt"]["ratio_to_best_peer"] for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    colours = ["#3572a5" if ratio <= 1 else "#c0504d" for ratio in ratios]
    axes.bar_label(axes.barh([row["workload"] for row in rows], ratios, color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="stadt's time ÷ the fastest peer's, for value and gradient", xlim=(0, 1.15 * max(1, *ratios)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
