"""Redraws every picture in docs/figures: `python dev.py figures`."""

import re
import runpy
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt

from fastql.experiments.reproduce import reproduce

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = "cliff_walking", "maximisation_bias", "dyna_maze", "random_walk", "planning_curve"


def tutorial() -> None:
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M))
    Path("tutorial.py").write_text(code, "utf-8")
    runpy.run_path("tutorial.py")


def speeds() -> None:
    """From the tables that docs/performance.md publishes, so that the two cannot disagree."""
    page, bars = (ROOT / "docs/performance.md").read_text("utf-8"), {}
    for table in re.findall(r"(?:^\|.*\n)+", page, re.M):
        heading, _, *lines = (
            [x.strip() for x in row.split("|")[1:-1]] for row in table.splitlines()
        )
        if gains := [k for k, name in enumerate(heading) if name.startswith("gain over")]:
            rival = f"{heading[0]}: {heading[gains[0]]}"
            bars[rival] = {line[0]: float(line[gains[0]].replace(",", "")) for line in lines}
    heights = [len(each) + 1 for each in bars.values()]
    figure, panels = plt.subplots(
        len(bars), figsize=(8, 0.24 * sum(heights) + 1), height_ratios=heights, sharex=True,
        layout="constrained",
    )  # fmt: skip
    for ax, (title, gains) in zip(panels, bars.items(), strict=True):
        colours = ["C0" if gain >= 1 else "C3" for gain in gains.values()]
        drawn = ax.barh(list(gains), [gain - 1 for gain in gains.values()], left=1, color=colours)
        ax.bar_label(drawn, [f"{gain:g}" for gain in gains.values()], padding=3, fontsize="small")
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(xscale="log", xlim=(0.1, 1500), ylim=(len(gains) - 0.4, -0.6))
        ax.set_title(title, fontsize="medium", loc="left")
    ticks = [0.3, 1, 3, 10, 30, 100, 300]
    panels[-1].set_xticks(ticks, map(str, ticks))
    panels[-1].set_xlabel("times as fast as the best alternative")
    figure.savefig("speeds.png", dpi=90)


if __name__ == "__main__":
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        tutorial()
        speeds()
        for name in EXAMPLES:
            runpy.run_path(str(ROOT / f"examples/{name}.py"))
        reproduce(Path("paper"))
        for picture in [*Path().glob("*.png"), Path("paper/scaling.png")]:
            shutil.copy(picture, ROOT / "docs/figures")
