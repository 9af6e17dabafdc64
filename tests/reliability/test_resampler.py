import numpy as np

from adframe._reliability.data.resampling import Resampler


def test_resampler_rare_class_keeps_groups_and_class():
    groups = np.repeat(np.arange(30), 4)
    classes = np.isin(np.arange(120), [3, 50]).astype(int)
    resampler = Resampler(classes, groups, np.random.default_rng(0))
    for _ in range(30):
        repeat_counts = np.bincount(resampler.sample_bootstrap(), minlength=120)
        held_out, folds = resampler.sample_holdout_mask(), resampler.assign_folds(5)
        for per_row in repeat_counts, held_out, folds:
            assert (per_row.reshape(30, 4) == per_row[::4, None]).all()
        assert repeat_counts[classes == 1].sum() == 2
        assert held_out.sum() == 36
        assert held_out[classes == 1].sum() == 1
