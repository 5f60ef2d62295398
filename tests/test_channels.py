"""Channels of any type, and those that are flat, bad or missing."""

import mne
import numpy as np
import pytest

from mne_hpc import HybridPredictiveCoder, RidgeDecoder, WindowEpocher, epochs_from_raw


def noise(types, n_epochs=1, seconds=8):
    shape = n_epochs, len(types), 100 * seconds
    return np.random.default_rng(0).normal(0, 1e-5, shape)


def cut(data, types):
    info = mne.create_info(len(types), 100, list(types))
    return WindowEpocher().transform(mne.EpochsArray(data, info))


def test_every_data_channel_is_kept():
    types = ["mag", "grad", "dbs", "hbr", "eog", "emg", "stim", "misc", "ref_meg"]
    assert cut(noise(types), types).info.get_channel_types() == types[:6]


def test_meg_in_tesla_decodes_as_the_same_numbers_in_volts(viewing):
    epochs, masks = viewing
    info = mne.create_info(
        epochs.ch_names, 64, ["mag"] * 4 + ["eog", "eog", "emg", "emg"]
    )
    data = epochs.get_data() * np.repeat([1e-9, 1], 4)[:, None]
    meg = mne.EpochsArray(data, info, metadata=epochs.metadata)
    model = HybridPredictiveCoder(max_epochs=1, random_state=0)
    expected = model.fit(epochs, masks).predict(epochs)
    np.testing.assert_allclose(model.fit(meg, masks).predict(meg), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("channels", "samples", "value", "invalid", "bad"),
    [
        (np.s_[:], np.s_[295:500], 0, [2, 3, 4], []),
        (np.s_[:], np.s_[310:316], 0, [3], []),
        (np.s_[:], np.s_[100:700], 3e-3, [1, 2, 3, 4, 5, 6], []),
        (1, np.s_[420:460], 3e-3, [4], []),
        (1, np.s_[300:], 0, [], [1]),
        (1, np.s_[:], 0, [], [1]),
        (2, np.s_[420:460], 3e-3, [], []),  # the eyes hold still
        (2, np.s_[420:460], 0, [4], []),
        (np.s_[:], np.s_[:], 0, [*range(8)], [0, 1, 2]),
    ],
)
def test_flat_stretches_cost_their_windows_or_their_channel(
    channels, samples, value, invalid, bad
):
    types = ["eeg", "eeg", "eog"]
    data = noise(types)
    data[0, channels, samples] = value
    windows = cut(data, types)
    assert np.flatnonzero(~windows.valid).tolist() == invalid
    assert np.flatnonzero(~windows.good).tolist() == bad


def test_a_projection_does_not_spread_a_bad_channel():
    data = noise("abcd")[0]
    data[0] = np.nan
    raw = mne.io.RawArray(data.copy(), mne.create_info(4, 100, "eeg"))
    raw.info["bads"] = ["0"]
    raw.set_eeg_reference(projection=True).set_annotations(mne.Annotations(0, 8, "a"))
    windows = WindowEpocher().transform(epochs_from_raw(raw, {"a": "a"}))
    expected = data[1:] - data[1:].mean(0)
    np.testing.assert_allclose(np.hstack(windows.data[0])[1:], expected, atol=1e-10)
    with pytest.raises(ValueError, match="projection has spread it"):
        WindowEpocher().transform(mne.make_fixed_length_epochs(raw, 4))


@pytest.mark.parametrize("model", [RidgeDecoder(), HybridPredictiveCoder(max_epochs=1)])
def test_a_missing_channel_is_a_bad_one(viewing, model):
    epochs, masks = viewing
    name = epochs.ch_names[1]
    marked, dropped = epochs.copy(), epochs.copy().drop_channels(name)
    marked.info["bads"] = [name]
    first, second = (
        WindowEpocher(picks=epochs.ch_names).transform([other[:6], epochs[6:]])
        for other in (marked, dropped)
    )
    np.testing.assert_array_equal(first.data, second.data)
    np.testing.assert_array_equal(first.good, second.good)
    expected = model.fit([dropped[:6], epochs[6:]], masks).predict(marked)
    assert (expected != model.predict(epochs)).any()
    for X in (dropped, WindowEpocher().transform(dropped)):
        np.testing.assert_array_equal(model.predict(X), expected)


def test_extra_channels_are_not_read_and_misspelt_ones_are_refused(viewing):
    epochs, masks = viewing
    eyes = epochs.copy().pick("eog").rename_channels({"hEOG": "eog"})
    model = RidgeDecoder().fit(eyes, masks)
    every = epochs.copy().rename_channels({"hEOG": "eog"})
    np.testing.assert_array_equal(model.predict(every), model.predict(eyes))
    with pytest.raises(ValueError, match=r"spell one channel as \['HEOG', 'hEOG'\]"):
        WindowEpocher().transform(
            [epochs, epochs.copy().rename_channels({"hEOG": "HEOG"})]
        )
