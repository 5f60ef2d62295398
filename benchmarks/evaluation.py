"""Time and memory of ``evaluate`` on one film. Each size runs in its own process."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import mne
import numpy as np
from studies import film_features, viewers

from mne_hpc import HybridPredictiveCoder, RidgeDecoder, evaluate

ESTIMATORS = {"hpc": HybridPredictiveCoder, "ridge": RidgeDecoder}


def measure(estimator: str, n_subjects: int, seconds: int, n_chans: int) -> str:
    """Evaluate a target beyond two confounds, with the default settings."""
    mne.set_log_level("warning")
    rng = np.random.default_rng(0)
    epochs, y = viewers(
        rng, film_features(rng, 1, seconds), (1, 1, 1), n_subjects, n_chans
    )
    start = time.perf_counter()
    result = evaluate(
        ESTIMATORS[estimator](),
        epochs,
        y[..., :1],
        confounds=y[..., 1:],
        random_state=0,
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return (
        f"{n_subjects} viewers x {seconds} s x {n_chans} channels: "
        f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB, p = {result.p_value:.2g}"
    )


def main() -> None:
    """Print a line for each number of viewers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("viewers", type=int, nargs="+")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--estimator", choices=ESTIMATORS, default="hpc")
    args = parser.parse_args()
    for count in args.viewers:
        with ProcessPoolExecutor(1) as pool:
            sizes = args.estimator, count, args.seconds, args.channels
            print(pool.submit(measure, *sizes).result(), flush=True)


if __name__ == "__main__":
    main()
