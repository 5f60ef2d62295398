import numpy as np
import pytest
from scipy import ndimage

from mne_hpc import metrics


def scene(*boxes):
    mask = np.zeros((20, 20))
    for top, left, side in boxes:
        mask[top : top + side, left : left + side] = 1
    return mask


TRUTH = np.array([scene(), scene(), scene((0, 0, 10)), scene((0, 5, 10)), scene()])
PREDICTED = np.array(
    [
        scene((0, 0, 1)),  # a speck, which counts as empty
        0.75 * scene((0, 0, 4)),
        scene((0, 0, 5)),
        scene((0, 0, 5), (0, 10, 5)),
        scene(),
    ]
)
NAN = np.nan


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("brier", [1 / 400, 9 / 400, 75 / 400, 100 / 400, 0]),
        ("iou", [1, 0, 0.25, 0.2, 1]),
        ("presence", [1, 0, 1, 1, 1]),
        ("count_error", [0, 1, 0, 1, 0]),
        ("size_error", [0, 0.2, 0.25, 0.25, 0]),
        ("motion_error", [NAN, 0, 0.025 * 2**0.5, 0, 0]),
        ("false_positive", [0, 1, NAN, NAN, 0]),
        ("flicker", [NAN, 11.5 / 400, NAN, NAN, NAN]),
        ("area_bias", [NAN, NAN, -75 / 400, -50 / 400, NAN]),
    ],
)
def test_worked_values(name, expected):
    found = getattr(metrics, name)(np.stack([TRUTH] * 2) > 0, np.stack([PREDICTED] * 2))
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-6)


def test_scene_changes():
    assert metrics.scene_changes(TRUTH).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("seed", range(5))
def test_counting_a_stack_equals_counting_each_mask(seed):
    rng = np.random.default_rng(seed)
    masks = rng.random((12, 8, 8)) < rng.choice([0, 0.1, 0.5], (12, 1, 1))
    counts = [ndimage.label(mask)[1] for mask in masks]
    assert metrics.count_error(masks, 0 * masks).tolist() == counts


def test_latent_correlation():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 1))
    assert metrics.latent_correlation(a, b) == pytest.approx(
        np.corrcoef(a.T, b.T)[0, 1]
    )
    assert metrics.latent_correlation(a, np.ones_like(a)) == 0
