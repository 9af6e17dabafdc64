"""A raster: map the area of applicability, the local point density and the expected error.

Requires xarray, scikit-learn and matplotlib, and writes spatial_grid.png.
"""

import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import ListedColormap
from scipy.ndimage import gaussian_filter
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict

import adframe as adf

rng = np.random.default_rng(1)
PREDICTORS = ["elevation", "rainfall", "clay"]


def generate_field(mean, sd):
    field = gaussian_filter(rng.normal(size=(90, 120)), 9)
    return ("y", "x"), mean + sd * (field - field.mean()) / field.std()


# A real raster comes from xr.open_dataset, with chunks= if it exceeds the memory.
grid = xr.Dataset(
    {
        "elevation": generate_field(800, 200),
        "rainfall": generate_field(900, 120),
        "clay": generate_field(25, 6),
    },
    coords={
        "y": ("y", np.arange(90) / 10, {"long_name": "Northing", "units": "km"}),
        "x": ("x", np.arange(120) / 10, {"long_name": "Easting", "units": "km"}),
    },
)
grid = grid.where((grid.y - 6) ** 2 + (grid.x - 9) ** 2 / 2 > 0.6)  # A lake has no values.

# Only the west was surveyed. Its blocks are the groups of a spatial cross-validation.
plots = grid.to_dataframe().reset_index().query("x < 5").sample(200, random_state=0)
plots["carbon"] = plots.eval("elevation / 200 + rainfall / 80 + clay / 5")
blocks = plots["y"] // 1.5 * 10 + plots["x"] // 2.5
folds = list(GroupKFold(6).split(plots, groups=blocks))
model = RandomForestRegressor(30, random_state=0).fit(plots[PREDICTORS], plots["carbon"])
residuals = plots["carbon"] - cross_val_predict(model, plots[PREDICTORS], plots["carbon"], cv=folds)

domain = adf.ApplicabilityDomain(
    leverage_threshold=None,
    knn_threshold=None,
    weights=dict(zip(PREDICTORS, model.feature_importances_, strict=True)),
    extra_criteria=[adf.Dissimilarity()],
).fit(plots, features=PREDICTORS, groups=folds)
profile = domain.error_profile(domain.reference(), residuals)

scored = domain.annotate(grid)
is_land = scored["ad_status"] != "unknown"
density = domain.count_neighbors(grid, max_count=len(plots))
# Cross-validation measured few errors beyond the threshold, so those cells get no estimate.
expected_error = profile.predict_error(scored["ood_score"]).where(scored["in_domain"])
print(f"Dissimilarity threshold: {domain.thresholds_['dissimilarity']:.3f}")
print(f"Inside: {float(scored['in_domain'].where(is_land).mean()):.0%} of the land")
print(f"The mean absolute error is at most 0.5 up to a score of {profile.find_threshold(0.5):.2f}")

figure, axes = pyplot.subplots(1, 3, figsize=(13, 4.3), sharey=True, layout="constrained")
maps = [
    ("Area of applicability", scored["ad_dissimilarity"], "Dissimilarity index", "viridis"),
    ("Local point density", density, "Training plots within the threshold", "YlGnBu"),
    ("Expected error", expected_error, "Mean absolute error", "YlOrRd"),
]
is_outside = is_land & ~scored["in_domain"]
for ax, (title, values, label, colormap) in zip(axes, maps, strict=True):
    colorbar_options = {"label": label, "location": "bottom", "shrink": 0.8}
    values.where(scored["in_domain"]).plot(ax=ax, cmap=colormap, cbar_kwargs=colorbar_options)
    is_outside.where(is_outside).plot(ax=ax, cmap=ListedColormap(["0.7"]), add_colorbar=False)
    ax.set(title=title, aspect="equal")
    ax.label_outer()
axes[0].scatter(plots["x"], plots["y"], 9, "white", edgecolors="black", linewidths=0.5)
figure.supxlabel("Gray: outside the area of applicability. Circles: training plots.", size="medium")
figure.savefig("spatial_grid.png", dpi=200)
pyplot.close(figure)
