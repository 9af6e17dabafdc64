"""Draw domain.png, the figure in the README: ``python docs/images/draw.py``."""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import adframe as adf

BLUE, ORANGE, VERMILION, DARK_GRAY = "#0072b2", "#e69f00", "#c4420a", "#22272e"
COLUMNS = ["temperature", "pressure"]

rng = np.random.default_rng(3)
angle = rng.uniform(0.1, np.pi - 0.1, 450)
arch = np.column_stack([60 + 28 * np.cos(angle), 2 + 3.6 * np.sin(angle)])
train = pl.DataFrame(arch + rng.normal(0, [2.4, 0.26], arch.shape), COLUMNS)
domain = adf.ApplicabilityDomain(knn_k=5, knn_percentile=99).fit(train)

rows = [(36, 3.9), (47, 5.3), (64, 5.5), (78, 4.7), (87, 3.0), (60, 3.0), (103, 6.0), (76.5, 3.55)]
scored = domain.annotate(pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.Float64), orient="row"))

x, y = np.meshgrid(np.linspace(18, 116, 500), np.linspace(1.1, 7, 300))
grid = pl.DataFrame(np.column_stack([x.ravel(), y.ravel()]), COLUMNS)
score = domain.annotate(grid)["ood_score"].to_numpy().reshape(x.shape)

figure = Figure((8, 3.7), layout="constrained")
ax = figure.add_subplot(xlabel="temperature", ylabel="pressure", xticks=[], yticks=[])
ax.spines[["top", "right"]].set_visible(False)
ax.contourf(x, y, score, [0, 1, 1.25], colors=["#d9eaf4", "#fcefd2"])
ax.contour(x, y, score, [1], colors=BLUE, linewidths=0.8)
ax.scatter(*train, s=7, color="#7d858f", linewidths=0, label="training rows")
ax.fill([], [], facecolor="#d9eaf4", edgecolor=BLUE, linewidth=0.8, label="their domain")
for status, color, marker, size in [
    ("inside", BLUE, "o", 90),
    ("borderline", ORANGE, "D", 70),
    ("outside", VERMILION, "^", 130),
]:
    status_rows = scored.filter(ad_status=status)[COLUMNS]
    ax.scatter(*status_rows, size, color, marker=marker, edgecolors="white", label=f"new: {status}")
for (text_x, text_y), text in [
    (rows[5], "each value is in range,\nbut no training row is near"),
    (rows[6], "beyond anything\ntrained on"),
]:
    ax.text(text_x, text_y - 0.25, text, ha="center", va="top", color=DARK_GRAY)
figure.legend(loc="outside upper center", ncols=5, frameon=False, handletextpad=0.4)
figure.savefig(Path(__file__).with_name("domain.png"), dpi=125, metadata={"Software": None})
