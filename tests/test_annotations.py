import datetime

import mne
import numpy as np
import pytest
from PIL import Image

from mne_hpc import WindowEpocher, epochs_from_raw

VIDEOS = {"a": "a.mp4", "b": "b.mp4"}
PICTURES = {"a": "a.png", "b": "b.png"}


def make_raw(onsets, durations, names, first_samp=0, dated=False, **options):
    """A minute in which each sample holds its own time."""
    info = mne.create_info(1, 100.0, "eeg")
    raw = mne.io.RawArray(np.arange(6000)[None] / 100, info, first_samp)
    if dated:
        raw.set_meas_date(datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    return raw.set_annotations(mne.Annotations(onsets, durations, names, **options))


@pytest.mark.parametrize("first_samp", [0, 1234])
@pytest.mark.parametrize("dated", [False, True])
def test_unequal_videos_with_a_bad_span(first_samp, dated):
    names = ["a", "rest", "b", "BAD_blink"]
    raw = make_raw([3, 12, 20.5, 29.7], [8.5, 5, 17, 1], names, first_samp, dated)
    epochs = epochs_from_raw(raw.crop(2), VIDEOS, subject="s1", run=2)
    assert epochs.metadata["stimulus"].tolist() == ["a.mp4", *["b.mp4"] * 3]
    assert epochs.metadata["stimulus_onset"].tolist() == [0, 0, 8, 16]
    assert set(epochs.metadata["subject"]) == {"s1"}
    np.testing.assert_allclose(epochs.get_data()[:, 0, 0], [3, 20.5, 28.5, 36.5])
    invalid = np.argwhere(~WindowEpocher().transform(epochs).valid).tolist()
    assert invalid == [[2, 1], [2, 2], *([3, k] for k in range(1, 8))]


def test_a_video_whose_start_was_cropped_is_never_misaligned():
    raw = make_raw([3, 30], 20, ["a", "b"]).crop(5, 39)
    with pytest.warns(UserWarning, match="'a' is left out"):
        epochs = epochs_from_raw(raw, VIDEOS, n_windows=4)
    np.testing.assert_allclose(epochs.get_data()[:, 0, 0], [30, 34, 38])


def test_files_give_lengths_and_bids_gives_files(tmp_path, write_video):
    write_video(tmp_path / "a.mp4", [0] * 9, rate=1)
    raw = make_raw(
        [2, 30], [0, 0.01], ["a.mp4", "clip"], extras=[{}, {"stim_file": "a.mp4"}]
    )
    epochs = epochs_from_raw(raw, tmp_path)
    assert epochs.metadata["stimulus"].tolist() == [str(tmp_path / "a.mp4")] * 2
    np.testing.assert_allclose(
        epochs.get_data()[:, 0, [0, 899, 900]], [[2, 10.99, 0], [30, 38.99, 0]]
    )
    with pytest.raises(FileNotFoundError, match=r"b\.mp4"):
        epochs_from_raw(make_raw([2], 9, ["b.mp4"]), tmp_path)
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="both videos and pictures"):
        epochs_from_raw(make_raw([2, 20], 9, ["a.mp4", "a.png"]), tmp_path)


def test_pictures_are_joined_within_runs(tmp_path):
    onsets = [1, 1.5, 2.2, 2.8, 3.4, 20, 20.6, 21.1, 21.8]
    raw = make_raw([*onsets, 20.7], 0.1, [*"abbab", *"bbaa", "BAD_x"], first_samp=500)
    epochs_from_raw(raw, PICTURES).save(tmp_path / "a-epo.fif")
    epochs = mne.read_epochs(tmp_path / "a-epo.fif")
    assert [[n[0] for n in names] for names in epochs.metadata["stimulus"]] == [
        list("abba"),
        list("bbaa"),
    ]
    windows = WindowEpocher().transform(epochs)
    np.testing.assert_allclose(
        epochs.get_data()[:, 0, ::50].ravel(), np.delete(onsets, 4)
    )
    assert np.argwhere(~windows.valid).tolist() == [[1, 1]]
    with pytest.raises(ValueError, match=r"joins windows of 0\.5 s"):
        WindowEpocher(0.45).transform(epochs)
    with pytest.raises(ValueError, match="reach past the next picture"):
        epochs_from_raw(raw, PICTURES, window=0.8)


def test_nothing_runs_across_joined_recordings():
    runs = [
        make_raw([58.5, 59, 59.5], 0, list("aaa")),
        make_raw(np.arange(4) / 2, 0, list("bbbb")),
    ]
    epochs = epochs_from_raw(mne.concatenate_raws(runs), PICTURES)
    assert epochs.metadata["stimulus"].tolist() == [["b.png"] * 4]


def test_no_stimulus():
    with pytest.raises(ValueError, match=r"descriptions are \['x'\]"):
        epochs_from_raw(make_raw([1], 9, ["x"]), VIDEOS)
