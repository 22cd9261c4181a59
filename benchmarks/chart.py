"""Draws the README's chart from the workloads' times."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from against_peers import Seconds, ratios
from matplotlib.figure import Figure

PANELS = {
    "value, speed-up over Numba": "Value, against Numba",
    "gradient, speed-up over JAX": "Gradient, against JAX",
    "gradient, speed-up over PyTorch": "Gradient, against PyTorch",
}
FASTER, SLOWER = "#2a6fb0", "#c8552d"


def draw(table: dict[str, Seconds], path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    rows = {name: row for row, name in enumerate(table)}
    for axes, (ratio, title) in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS.items(), strict=True):
        found = ratios(table, ratio)
        values = list(found.values())
        colours = [FASTER if value >= 1 else SLOWER for value in values]
        axes.barh([rows[name] for name in found], [value - 1 for value in values], left=1, color=colours)
        for name, row in rows.items():
            value = found.get(name)
            text = "no port" if value is None else f"{value:.2g}" if value < 10 else f"{value:.0f}"
            axes.annotate(text, (max(value or 1, 1), row), (4, 0), textcoords="offset points", va="center", size=9)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(min(*values, 1) / 1.2, max(values) * 2))
        axes.set_title(f"{title}\ngeometric mean {geometric_mean(values):.1f}", size=11)
        axes.tick_params(which="both", left=False, bottom=False, labelbottom=False)
        axes.spines[:].set_visible(False)
    figure.axes[0].set_yticks(list(rows.values()), [name.replace("_", " ") for name in rows])
    figure.axes[0].invert_yaxis()
    figure.supxlabel("times as fast as the tuned port, on a log scale", size=10)
    with matplotlib.rc_context({"svg.hashsalt": "loopgrad", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
