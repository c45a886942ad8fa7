"""Draws the main job's training return beside ALF's, as curve.png in a run folder."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from framework.monitor.metrics_file import read_iterations

# The average return by millions of steps, read from the plot of ALF's PPG MetaDrive example.
ALF_RETURNS = {0.25: 200, 1.0: 380, 2.0: 500, 4.0: 590, 9.2: 590}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root_dir", type=Path)
    root_dir = parser.parse_args().root_dir
    lines = [line for line in read_iterations(root_dir) if "average_return" in line]
    millions = [line["env_steps"] / 1e6 for line in lines]

    figure = Figure((8, 3.2), layout="constrained")
    start, whole = figure.subplots(1, 2)
    for axes in (start, whole):
        axes.plot(millions, [line["average_return"] for line in lines], color="#0072b2", label="phasedrive")
        axes.plot(
            list(ALF_RETURNS), list(ALF_RETURNS.values()), "o", color="#d55e00", label="ALF, from its plot"
        )
        axes.set(xlabel="millions of steps")
        axes.spines[["top", "right"]].set_visible(False)
    top = max(ALF_RETURNS[0.25], *(line["average_return"] for line in lines))
    start.set(title="this run", ylabel="training return", xlim=(0, 1.05 * millions[-1]))
    start.set_ylim(top=1.15 * top)
    whole.set(title="the whole job")
    whole.legend(loc="lower right", frameon=False)
    figure.savefig(root_dir / "curve.png", dpi=110)


if __name__ == "__main__":
    main()
