"""The plots of a row that fails Q."""

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import adframe as adf
from adframe import plot


@pytest.mark.parametrize(
    ("template", "label"), [("{} nm", "Feature (nm)"), ("${0}_{0}$", "Feature")]
)
def test_residual_spectrum_matches_scikit_learn_and_labels_fault(template, label):
    rng, wavelengths = np.random.default_rng(0), np.arange(1000, 1200, 5)
    rows = rng.normal(size=(17, 2)) @ rng.normal(size=(2, 40)) + rng.normal(0, 0.01, (17, 40))
    rows[15, 20] += 1
    rows[16, 0] = np.nan
    table = pl.DataFrame(rows, list(map(template.format, wavelengths)))
    domain = adf.ApplicabilityDomain(
        None, knn_threshold=None, scale=None, extra_criteria=[adf.PCA(2)]
    ).fit(table[:15])
    ax = plot.draw_residual_spectrum(domain, table, 15, ax=Figure().add_subplot())
    model = PCA(2).fit(rows[:15])
    expected = rows[15] - model.inverse_transform(model.transform(rows[[15]]))[0]
    x, y = ax.lines[-1].get_data()
    np.testing.assert_allclose(y, expected, atol=1e-12)
    np.testing.assert_array_equal(x, wavelengths if "nm" in label else np.arange(40))
    assert ax.get_xlabel() == label
    assert ax.texts[0].get_text() == template.format(1100).replace("$", r"\$")

    ax = plot.explanation(domain, table, 15, ax=Figure().add_subplot())
    assert ax.get_xlabel() == "Share of the residual Q"
    ax = plot.draw_residual_spectrum(domain, table, 16, ax=Figure().add_subplot())
    assert ax.get_title("left") == "Row 16 is unknown"


def test_residual_spectrum_without_latent_criterion_raises(domain, batch):
    with pytest.raises(adf.InputError, match="requires PCA or PLS"):
        plot.draw_residual_spectrum(domain, batch)
