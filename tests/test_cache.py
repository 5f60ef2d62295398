"""A cache that cannot be written costs time, and nothing else."""

import shutil
import warnings
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

from mne_hpc.stimuli.cache import MaskCache
from mne_hpc.stimuli.frame_functions import FrameFunction
from mne_hpc.stimuli.measuring import Measurer


@pytest.fixture
def measure(tmp_path, write_video):
    """Check all that is cached, and count the frames computed and the warnings."""
    video = write_video(tmp_path / "a.mp4", [40, 200, 40], rate=1)
    times, cache = np.arange(3.0), tmp_path / "cache"

    def measure():
        computed = []

        def bright(frame):
            computed.append(frame)
            return frame[:4, :4, 0] > 127

        function = FrameFunction(lambda frame: bright(frame).mean(), "bright", cache)
        measurer = Measurer(["luminance", "bright"], [function], 1, 1, None, cache)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            masks = MaskCache(cache, {}).masks(video, times, bright)
            found = measurer.measure(video, times, times)
        assert masks.mean((1, 2)).tolist() == found["bright"].ravel().tolist()
        assert found["bright"].ravel().tolist() == [0, 1, 0]
        assert 255 * found["luminance"].ravel() == pytest.approx([40, 200, 40], abs=3)
        assert all(str(cache) in str(warning.message) for warning in caught)
        return len(computed), len(caught)

    return measure


@contextmanager
def full_disk():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_folder_that_cannot_be_made(tmp_path, measure):
    (tmp_path / "cache").touch()
    assert measure() == (6, 1)
    assert measure() == (6, 0)


def test_full_disk(tmp_path, measure):
    with full_disk():
        counts = measure()
    assert counts == (6, 1)
    assert not list((tmp_path / "cache").rglob("*.npz"))
    assert measure()[0] > 0 == measure()[0]


@pytest.mark.parametrize("disk", [nullcontext, full_disk])
def test_entries_are_read_without_a_lock(tmp_path, measure, disk):
    measure()
    for folder in (tmp_path / "cache").glob("*/*/*/"):
        (folder / "lock").unlink(missing_ok=True)
        (folder / "lock").mkdir()
    with disk():
        counts = measure()
    assert counts == (0, 0)
    shutil.move(next((tmp_path / "cache").rglob("values.npz")), tmp_path)
    with disk():
        counts = measure()
    assert counts == (3, 1)
