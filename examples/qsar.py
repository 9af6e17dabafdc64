"""QSAR: find the new compounds that are in the domain of an activity model.

Requires rdkit and the extras `models` and `plot`, and writes model_report.html. The data is a
ChEMBL series included with RDKit.
"""

from pathlib import Path

import numpy as np
import polars as pl
from rdkit import Chem, DataStructs, RDConfig
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.ensemble import RandomForestRegressor

import adframe as adf

DATA_DIRECTORY = Path(RDConfig.RDContribDir) / "FreeWilson" / "data"
DESCRIPTORS = ["MolWt", "MolLogP", "TPSA", "NumHDonors", "NumRotatableBonds", "FractionCSP3"]
MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)


def featurize_molecule(name, smiles):
    molecule = Chem.MolFromSmiles(smiles)
    return {
        "compound": name,
        "scaffold": MurckoScaffoldSmiles(mol=molecule),
        "morgan": DataStructs.BitVectToBinaryText(MORGAN.GetFingerprint(molecule)),
        **{key: float(getattr(Descriptors, key)(molecule)) for key in DESCRIPTORS},
    }


structures = (
    line.split() for line in (DATA_DIRECTORY / "CHEMBL2321810.smi").read_text().splitlines()
)
activities = pl.read_csv(
    DATA_DIRECTORY / "CHEMBL2321810_act.csv", schema_overrides={"Name": pl.String}
)
compounds = pl.DataFrame(featurize_molecule(name, smiles) for smiles, name in structures).join(
    activities, left_on="compound", right_on="Name", maintain_order="left"
)
test_mask = np.random.default_rng(0).random(len(compounds)) < 0.25
train, test = compounds.filter(~test_mask), compounds.filter(test_mask)
external_compounds = pl.DataFrame(
    [
        featurize_molecule("caffeine", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"),
        featurize_molecule("glyburide", "COc1ccc(Cl)cc1C(=O)NCCc1ccc(cc1)S(=O)(=O)NC(=O)NC1CCCCC1"),
    ]
)

# Descriptors: leverage as in a Williams plot, kNN distance, and Roy's rule.
# Isomers have equal descriptors, so duplicate rows form one leave-out group.
descriptor_domain = adf.ApplicabilityDomain(
    knn_k=5, leverage_intercept=True, extra_criteria=[adf.Standardization()]
).fit(train, features=DESCRIPTORS, id="compound", groups=DESCRIPTORS)
print(descriptor_domain.annotate(external_compounds).select("compound", "ad_status", "ad_reason"))
print(
    descriptor_domain.explain(external_compounds, top=2).select(
        "compound", "feature", "value", "share"
    )
)

# Fingerprints. Grouping by scaffold calibrates the threshold for compounds with new scaffolds.
fingerprint_domain = adf.ApplicabilityDomain(knn_k=3, metric="tanimoto").fit(
    train, features=["morgan"], id="compound", groups="scaffold"
)
print(f"Inside means a mean similarity of {1 - fingerprint_domain.knn_threshold_:.2f} or more")
print(
    fingerprint_domain.annotate(external_compounds).select(
        "compound", "ad_status", "ad_knn", "ad_nearest_id"
    )
)


def unpack_fingerprints(table):
    return np.unpackbits(np.frombuffer(b"".join(table["morgan"]), np.uint8)).reshape(len(table), -1)


# Measure whether the distance predicts this model's error.
model = RandomForestRegressor(50, max_features="sqrt", random_state=0)
errors = (
    model.fit(unpack_fingerprints(train), train["Act"]).predict(unpack_fingerprints(test))
    - test["Act"].to_numpy()
)
profile = fingerprint_domain.error_profile(test, error=errors, bands=3)
print(profile)
print(f"Expected error at the threshold: {profile.predict_error(1.0):.2f}")

# The applicability domain and validation sections of a QMRF, for a model of the descriptors.
reliability_model = adf.ReliabilityModel(random_state=0).fit(
    train, "Act", features=DESCRIPTORS, domain=descriptor_domain, n_bootstrap=5
)
adf.report.write_model_report(reliability_model, "model_report.html", test, "Act")
