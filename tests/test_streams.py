import threading
import time
import uuid
from itertools import islice

import av
import mne
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from test_live import SFREQ, flicker, quick

from mne_hpc import VideoFeatures, WindowEpocher
from mne_hpc.live import LiveDecoder, LiveView, LSLStream, Replay, follow
from mne_hpc.live.sources import Chunk
from mne_hpc.live.timeline import Timeline

ONSET = 1.3125  # seconds into the recording, and so not where a window starts


@pytest.fixture(scope="module")
def model():
    return make_pipeline(WindowEpocher(0.25), quick()).fit(*flicker(6, 8))[-1]


@pytest.fixture(scope="module")
def showing(model):
    """A recording with one film, its features, and what predict makes of it."""
    epoch, y = flicker(1, 6, seed=1)
    before = flicker(1, ONSET, seed=2)[0].get_data()[0]
    raw = mne.io.RawArray(np.hstack([before, epoch.get_data()[0]]), epoch.info)
    raw.set_annotations(mne.Annotations(ONSET, 0, "Stimulus/S  1"))
    return raw, y[0], model.predict(epoch)[0]


@pytest.fixture(scope="module")
def lsl():
    return pytest.importorskip("mne_lsl.lsl")


def gather(moments):
    """Give the stamps, predictions, truths and validity of the frames of a stimulus."""
    rows = [
        (m.stamps, m.update.predicted, m.update.shown, m.update.valid) for m in moments
    ]
    parts = [np.concatenate(part) for part in zip(*rows, strict=True)]
    return [part[np.isfinite(parts[2][:, 0])] for part in parts]


class Lossy(Replay):
    """A replay that loses some samples, and whose markers come late."""

    def __init__(self, raw, lost, lateness):
        super().__init__(raw, real_time=False)
        self.lost, self.lateness, self.held = lost, lateness, []

    def pull(self):
        if (chunk := super().pull()) is None:
            return None
        self.held += chunk.markers
        due = [m for m in self.held if m[1] + self.lateness <= chunk.stamps[-1]]
        self.held = self.held[len(due) :]
        kept = (chunk.stamps < self.lost[0]) | (chunk.stamps >= self.lost[1])
        return Chunk(chunk.samples[:, kept], chunk.stamps[kept], due)


@pytest.mark.parametrize("lateness", [0, 0.7])
def test_a_marker_starts_an_epoch(model, showing, lateness):
    raw, y, offline = showing
    source = Lossy(raw, (0, 0), lateness)
    stamps, predicted, shown, _ = gather(
        follow(source, LiveDecoder(model, raw.info), {1: y})
    )
    np.testing.assert_allclose(stamps, ONSET + np.arange(96) / 16)
    np.testing.assert_allclose(predicted, offline, atol=1e-4)
    np.testing.assert_array_equal(shown, y)


@pytest.mark.parametrize("count", [1, 5, 70])
def test_lost_samples_shift_nothing(model, showing, count):
    raw, y, offline = showing
    source = Lossy(raw, ONSET + 2.0625 + np.array([0, count / SFREQ]), 0)
    _, predicted, shown, valid = gather(
        follow(source, LiveDecoder(model, raw.info), {1: y})
    )
    assert np.flatnonzero(~valid[::4]).tolist() == [*range(8, 9 + (count + 3) // 16)]
    np.testing.assert_array_equal(shown, y)
    assert np.corrcoef(predicted[64:, 0], offline[64:, 0])[0, 1] > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_the_timeline_keeps_samples_at_their_time(seed):
    """Chunks jitter, the clock drifts, some are lost, and once the clock is reset."""
    rng, timeline, sfreq = np.random.default_rng(seed), Timeline(250.0), 250
    true = (
        np.arange(60 * sfreq).reshape(-1, 10) / sfreq * (1 + rng.uniform(-5e-4, 5e-4))
    )
    true[1000:] -= 100
    errors, n_lost, n_starts = [], 0, 0
    for index, times in enumerate(true):
        if index % 300 not in (200, 201, 202):
            stamps = times + rng.normal(0, 0.001 * seed)
            for samples, start, follows in timeline.place(times[None], stamps):
                errors += list(samples[0] - start - np.arange(samples.shape[1]) / sfreq)
                n_lost, n_starts = (
                    n_lost + np.isnan(samples).sum(),
                    n_starts + (not follows),
                )
    assert np.nanmax(np.abs(errors)) < 0.002 + 0.004 * seed
    assert n_starts == 2
    assert 150 - 6 * seed <= n_lost <= 150 + 30 * seed


def test_a_false_rate_is_refused():
    timeline = Timeline(256.0)
    with pytest.raises(
        ValueError, match=r"declares a sampling rate of 256 Hz.*show 200 Hz"
    ):
        for stamps in (np.arange(1200) / 200).reshape(-1, 4):
            timeline.place(np.zeros((1, 4)), stamps)


def test_a_player_in_and_our_stream_out(model, showing, lsl):
    from mne_lsl.player import PlayerLSL

    (raw, y, _), name = showing, uuid.uuid4().hex
    raw = mne.concatenate_raws(
        [raw.copy().crop(0, 1.25).set_annotations(None), raw.copy()]
    )
    raw.annotations.delete(
        np.flatnonzero(
            np.char.endswith(raw.annotations.description.astype("U32"), "boundary")
        )
    )
    raw.reorder_channels(["Oz", "O2", "O1"])
    player = PlayerLSL(raw, chunk_size=4, name=name, annotations=True, source_id=name)
    player.set_channel_units(dict.fromkeys(raw.ch_names, "microvolts"))
    with player, LSLStream(name, f"{name}-annotations") as source:
        decoder = LiveDecoder(model, source.info)
        moments = follow(source, decoder, {1: y}, outlet=f"{name}-out")
        inlet = lsl.StreamInlet(lsl.resolve_streams(5, name=f"{name}-out")[0])
        inlet.open_stream(5)
        seen = []
        for moment in islice(moments, 80):
            seen.append(moment)
            if moment.update.times[-1] > 4.5 and np.isfinite(moment.update.shown).any():
                break
        rows, published = inlet.pull_chunk(0.5)
    stamps, predicted, shown, valid = gather(seen)
    assert valid.all()
    assert np.corrcoef(predicted.T, shown.T)[0, 1] > 0.6
    assert inlet.get_sinfo().get_channel_names() == ["feature 0", "valid", "error"]
    np.testing.assert_allclose(rows[-len(stamps) :, 0], predicted[:, 0], atol=1e-6)
    np.testing.assert_allclose(published[-len(stamps) :], stamps, atol=1e-6)


@pytest.mark.slow
def test_a_lost_stream_is_an_error_and_is_found_again(model, showing, lsl):
    (raw, y, offline), name = showing, uuid.uuid4().hex
    samples, zero = raw.get_data(tmin=ONSET).T, lsl.local_clock()

    def open_outlet(order):
        description = lsl.StreamInfo(name, "eeg", 3, SFREQ, "float32", uuid.uuid4().hex)
        description.set_channel_names([raw.ch_names[k] for k in order])
        description.set_channel_units("µV")
        return lsl.StreamOutlet(description)

    def send(outlet, order, start, stop):
        outlet.wait_for_consumers(10)
        time.sleep(0.3)
        chunk = np.ascontiguousarray(1e6 * samples[start:stop, order], np.float32)
        outlet.push_chunk(chunk, zero + np.arange(start, stop) / SFREQ)

    markers = lsl.StreamOutlet(
        lsl.StreamInfo(f"{name}-m", "markers", 1, 0, "string", name)
    )
    outlet, seen = open_outlet([0, 1, 2]), []
    with LSLStream(name, f"{name}-m", timeout=4) as source:
        markers.push_sample(["film"], zero)
        send(outlet, [0, 1, 2], 0, 128)
        moments = follow(source, LiveDecoder(model, source.info), {"film": y})
        seen.append(next(moments))
        del outlet
        outlet = open_outlet([2, 0, 1])
        sender = threading.Thread(target=send, args=(outlet, [2, 0, 1], 160, 384))
        sender.start()
        with pytest.raises(ConnectionError, match="has sent nothing for 4 s"):
            seen.extend(moments)
        sender.join()
    _, predicted, shown, valid = gather(seen)
    assert np.flatnonzero(~valid[::4]).tolist() == [8, 9]
    np.testing.assert_array_equal(shown, y[: len(shown)])
    assert np.corrcoef(predicted[48:, 0], offline[48 : len(shown), 0])[0, 1] > 0.99
    with pytest.raises(ConnectionError, match="no stream named 'nobody'"):
        LSLStream("nobody", timeout=0.1)


def test_the_view_is_written_as_a_video(tmp_path, write_video):
    epochs, y = flicker(4, 6)
    levels = (128 + 40 * y[..., 0]).clip(0, 255).astype(int)
    films = [
        write_video(tmp_path / f"{k}.mp4", own, 16) for k, own in enumerate(levels)
    ]
    epochs.metadata = epochs.metadata.assign(stimulus=films)
    pipe = make_pipeline(WindowEpocher(), VideoFeatures("luminance", 16), quick()).fit(
        epochs
    )
    raw = mne.io.RawArray(epochs.get_data()[0], epochs.info)
    raw.set_annotations(mne.Annotations([0, 4.5], 0, ["go", "halt"]))
    decoder, video = LiveDecoder(pipe[-1], raw.info), tmp_path / "view.mp4"
    moments = follow(
        Replay(raw, real_time=False), decoder, {"go": films[0]}, stop="halt"
    )
    with pytest.raises(KeyboardInterrupt), LiveView(decoder, video) as view:
        for moment in islice(moments, 3):
            view.draw(moment)
        raise KeyboardInterrupt
    screen, (true, decoded) = view.axes["screen"].images[0], view.axes["decoded"].lines
    assert screen.get_array().mean() == pytest.approx(
        levels[0, int(16 * moment.frame[1])], abs=8
    )
    np.testing.assert_allclose(
        decoded.get_ydata(), pipe.predict(epochs[0])[0, :38, 0], atol=1e-4
    )
    assert np.corrcoef(true.get_ydata(), y[0, :38, 0])[0, 1] > 0.98
    assert f"{decoder.score:.2f}" in view.axes["score"].get_title()
    with av.open(str(video)) as file:
        frames = [frame.to_ndarray(format="gray") for frame in file.decode(video=0)]
    assert len(frames) == 3
    assert view._repr_html_().startswith("<video")
    drawn = np.asarray(view.figure.canvas.buffer_rgba())[..., :3].mean(-1)
    assert np.corrcoef(frames[-1].ravel(), drawn.ravel())[0, 1] > 0.97
    assert gather(moments)[0].max() < 4.5


@pytest.mark.parametrize("size", [1, 2, 10])
def test_the_timeline_recovers_from_a_small_step_back(size):
    timeline, stamps = Timeline(100.0), np.arange(1000) / 100
    stamps[500:] -= 0.3
    placed = np.hstack(
        [
            run[0]
            for chunk in stamps.reshape(-1, size)
            for run, _, _ in timeline.place(chunk[None], chunk)
        ]
    )
    expected = np.arange(970) / 100
    expected[500] = np.nan
    np.testing.assert_allclose(placed, expected)


def test_a_clock_that_is_set_back_ends_the_stimulus(model, showing):
    class SetBack(Replay):
        def pull(self):
            if (chunk := super().pull()) is not None and chunk.stamps[0] > 4:
                return chunk._replace(stamps=chunk.stamps - 2)
            return chunk

    raw, y, _ = showing
    source = SetBack(raw, real_time=False)
    shown = gather(follow(source, LiveDecoder(model, raw.info), {1: y}))[2]
    assert len(shown) > 40
    np.testing.assert_array_equal(shown, y[: len(shown)])
