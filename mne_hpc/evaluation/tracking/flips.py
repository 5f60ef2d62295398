"""Test whether blocks agree, by flipping their signs.

A statistic is the sum of the inner products of different blocks' cross-covariances.
If the signals ignore the target, each block is as likely to have either sign.
"""

import numpy as np

_CHUNK = 2000  # flips


def draw_signs(n_blocks: int, n_flips: int, seed: int) -> np.ndarray:
    """Give (1 + n_flips, n_blocks), the true signs first; all of them if that few."""
    if 2 ** (n_blocks - 1) <= n_flips + 1:
        bits = np.arange(2 ** (n_blocks - 1))[:, None] >> np.arange(n_blocks) & 1
    else:
        bits = np.random.default_rng(seed).integers(2, size=(n_flips + 1, n_blocks))
        bits[0] = 0
    return (1 - 2 * bits).astype(np.float32)


def standard_scores(
    gram: np.ndarray, share: float, apart: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Give the agreement under each flip, on a scale that is about standard normal.

    Parameters
    ----------
    gram : ndarray, shape (n_blocks, n_blocks)
        The blocks' inner products.
    share : float
        Regressions shrink each block more than the blocks' true sum. This is the sum's
        excess, as a share of the blocks' own squares.
    apart : ndarray of bool, shape (n_blocks, n_blocks)
        The pairs that count.
    signs : ndarray, shape (n_flips, n_blocks)

    Returns
    -------
    ndarray, shape (n_flips,)
    """
    pairs = gram * apart
    spread = np.sqrt(2 * np.square(pairs).sum())
    if spread <= 1e-9 * np.trace(gram):
        return np.zeros(len(signs), np.float32)
    pairs = (pairs / spread).astype(np.float32)
    parts = np.array_split(signs, 1 + len(signs) // _CHUNK)
    scores = np.concatenate([(part @ pairs * part).sum(1) for part in parts])
    scores[0] = (scores[0] - share * np.trace(gram) / spread) / (1 + share)
    # Wilson and Hilferty's cube root, so that no statistic wins by its long tail.
    skew = max(8 * float((pairs @ pairs * pairs).sum()), 0.01)
    roots = np.cbrt(np.maximum(1 + scores * skew / 2, 0))
    return (roots - 1 + skew**2 / 36) * 6 / skew


def p_value(observed: float, null: np.ndarray) -> float:
    """Give the share of flips that reach a score. The true signs come first."""
    return float(1 + (null[1:] >= observed - 1e-4).sum()) / len(null)
