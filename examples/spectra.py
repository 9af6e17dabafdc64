"""Spectra: more wavelengths than samples, scored by Hotelling's T² and the residual Q.

Requires matplotlib, and writes residuals.png.
"""

import numpy as np
import polars as pl

import adframe as adf

rng = np.random.default_rng(0)
WAVELENGTHS = np.arange(900, 1700, 2)


def compute_band(center, width):
    return np.exp(-(((WAVELENGTHS - center) / width) ** 2))


def simulate_spectra(concentrations, impurity=0.0):
    """Apply Beer's law to three components, and add detector noise."""
    pure_spectra = np.stack(
        [compute_band(1050, 70), compute_band(1210, 50), compute_band(1440, 90)]
    )
    spectra = np.asarray(concentrations) @ pure_spectra + impurity * compute_band(1620, 12)
    return spectra + rng.normal(0, 0.002, spectra.shape)


def to_frame(spectra):
    return pl.DataFrame(spectra, [f"{wavelength} nm" for wavelength in WAVELENGTHS], orient="row")


# Thirty mixtures are each scanned twice. `groups` leaves out both replicates together.
mixtures = rng.normal([0.5, 0.3, 0.2], 0.04, size=(30, 3))
train = to_frame(simulate_spectra(mixtures.repeat(2, axis=0))).with_columns(
    mixture=np.arange(60) // 2
)

# Leverage requires more rows than columns. Wavelengths share a unit, so they are not scaled.
domain = adf.ApplicabilityDomain(
    leverage_threshold=None, knn_threshold=None, scale=None, extra_criteria=[adf.PCA(3)]
).fit(train, groups="mixture")
print(domain.thresholds_)

typical, concentrated = [0.5, 0.3, 0.2], [0.9, 0.3, 0.2]
batch = to_frame(
    np.stack(
        [
            simulate_spectra(typical),
            simulate_spectra(concentrated),
            simulate_spectra(typical, impurity=0.03),
        ]
    )
)
batch = batch.with_columns(sample=pl.Series(["typical", "too concentrated", "contaminated"]))

# T² detects an excess of a known component, and Q detects a component absent from training.
print(domain.annotate(batch).select("sample", "ad_status", "ad_reason", "ad_t2", "ad_q"))
print(domain.explain(batch, top=1).select("row", "criterion", "feature"))
adf.plot.draw_residual_spectrum(domain, batch, row=2).figure.savefig("residuals.png", dpi=200)

# For a calibration model, PLS measures both in the latent space of its target.
domain.set_params(extra_criteria=[adf.PLS(3)])
domain.fit(train, mixtures[:, 0].repeat(2), groups="mixture")
print(domain.explained_variance_ratio_.round(3), domain.annotate(batch)["ad_reason"].to_list())
