import pickle
from functools import partial

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from braindecode.datasets import BaseConcatDataset, RawDataset
from braindecode.models import DGCNN, EEGConformer, EEGNet, ShallowFBCSPNet
from braindecode.preprocessing import (
    create_fixed_length_windows,
    create_windows_from_events,
)
from sklearn.base import clone
from torchvision.models import detection, segmentation

from mne_hpc import (
    HybridPredictiveCoder,
    Segmenter,
    VGGSegmenter,
    WindowEpocher,
    datasets,
)
from mne_hpc.stimuli import HuggingFaceFinder, TorchvisionFinder, read_frames


@pytest.fixture(scope="module")
def data():
    masks = datasets.simulate_masks(4, 8, (8, 8), 0)
    return datasets.simulate_viewer(masks, n_eeg=4, random_state=0)


@pytest.mark.parametrize(
    "encoder", [ShallowFBCSPNet, EEGNet, partial(EEGConformer, num_layers=1)]
)
def test_braindecode_encoders(data, tmp_path, encoder):
    model = HybridPredictiveCoder(
        encoder=encoder, max_epochs=1, batch_size=4, random_state=0
    ).fit(*data)
    predicted = model.predict(*data)
    assert (predicted != model.predict(data[0][::-1], data[1])).any()
    model.save(tmp_path / "model")
    loaded = HybridPredictiveCoder.load(tmp_path / "model", encoder=encoder)
    unpickled = pickle.loads(pickle.dumps(model))
    for other in (loaded, unpickled, clone(model).fit(*data)):
        np.testing.assert_array_equal(other.predict(*data), predicted)
    np.testing.assert_array_equal(
        unpickled.partial_fit(*data).predict(*data),
        model.partial_fit(*data).predict(*data),
    )
    with pytest.raises(ValueError, match="give load the same"):
        HybridPredictiveCoder.load(tmp_path / "model")
    with pytest.raises(ValueError, match="do not fit the network"):
        HybridPredictiveCoder.load(tmp_path / "model", encoder=partial(EEGNet, F1=4))


def test_an_encoder_instance_is_copied(data):
    encoder = EEGNet(n_chans=8, n_times=128, n_outputs=5)
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    model = clone(HybridPredictiveCoder(encoder=encoder, max_epochs=1))
    model.set_params(encoder=encoder).fit(*data)
    torch.testing.assert_close(encoder.state_dict(), before)
    with pytest.raises(
        ValueError, match=r"EEGNet cannot read windows of shape \(4, 128\)"
    ):
        model.fit(data[0].copy().pick("eeg"), data[1])


def test_an_encoder_that_needs_the_channels_gets_them(data, tmp_path):
    epochs, masks = data[0].copy().pick("eeg"), data[1]
    model = HybridPredictiveCoder(
        encoder=DGCNN, max_epochs=1, batch_size=4, checkpoint_dir=tmp_path / "fits"
    )
    predicted = model.fit(epochs, masks).predict(epochs)
    given = model.network.signal_encoder.model.chs_info
    np.testing.assert_array_equal(
        [channel["loc"] for channel in given], [c["loc"] for c in epochs.info["chs"]]
    )
    model.save(tmp_path / "model")
    loaded = HybridPredictiveCoder.load(tmp_path / "model", encoder=DGCNN)
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(epochs), predicted)
    with pytest.raises(
        ValueError, match=r"DGCNN cannot read .* 4 channels have no position"
    ):
        model.fit(epochs.set_montage(None), masks)


def test_trained_weights_are_fine_tuned_and_new_ones_are_not(data):
    model = HybridPredictiveCoder(max_epochs=1, batch_size=4, random_state=0)

    def train(encoder, **params):
        model.set_params(encoder=encoder, **params).fit(*data)
        after = model.network.signal_encoder.model
        pairs = zip(encoder.parameters(), after.parameters(), strict=True)
        return after, max((a - b).abs().max().item() for a, b in pairs)

    trained, moved = train(ShallowFBCSPNet(n_chans=8, n_times=128, n_outputs=5))
    assert moved > 0.02
    assert 0 < train(trained)[1] < 0.004
    assert 0 < train(trained, optimizer__lr=1e-5)[1] < 2e-4
    assert train(trained, optimizer__lr=0.012, optimizer__param_groups=[])[1] > 0.02


def test_own_function_is_cached_only_under_a_name(tmp_path, write_video):
    video = write_video(tmp_path / "a.mp4", [0, 0, 200, 250], rate=1)
    calls = []

    def bright(frame):
        calls.append(1)
        return frame[::4, ::4, 0] > 128

    for name, expected in ((None, 3), (None, 6), ("v1", 9), ("v1", 9), ("v2", 12)):
        masks = datasets.simulate_viewer(video, segmenter=Segmenter(bright, name))[1]
        assert masks.mean((2, 3)).tolist() == [[0, 0, 1, 1]]
        assert len(calls) == expected
    with pytest.raises(ValueError, match="probabilities from 0 to 1"):
        Segmenter(lambda frame: frame[..., 0]).segment(read_frames(video, [3]))


@pytest.fixture(scope="module")
def frames():
    """An empty room, and a person in it."""
    return read_frames(datasets.people.data_path(), [0, 8])[:, ::2, ::2]


@pytest.mark.parametrize(
    "build",
    [
        detection.ssd300_vgg16,
        partial(
            detection.maskrcnn_resnet50_fpn,
            min_size=96,
            rpn_post_nms_top_n_test=5,
            box_score_thresh=0,
        ),
    ],
)
def test_torchvision_detectors(frames, build):
    torch.manual_seed(0)
    model = build(weights_backbone=None, num_classes=2).eval()
    finder = TorchvisionFinder(model)
    with torch.no_grad():
        (direct,) = model([torch.tensor(frames[1]).permute(2, 0, 1) / 255])
    fingerprint, (found,) = finder.fingerprint(), Segmenter(finder).segment(frames[1:])
    left, top, right, bottom = direct["boxes"][0].round().int()
    best = found[top:bottom, left:right]
    if "masks" in direct:
        best = found[direct["masks"][0, 0] > 0.5]
    assert best.size
    np.testing.assert_allclose(best, direct["scores"][0], atol=1e-5)
    assert not TorchvisionFinder(model, label=7)(frames[1]).any()
    assert clone(Segmenter(finder)).finder.fingerprint() == fingerprint
    getattr(model, "roi_heads", model).score_thresh = 0.3
    assert finder.fingerprint() != fingerprint


def test_torchvision_semantic_model(frames):
    model = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    segmenter = Segmenter(TorchvisionFinder(model))
    fingerprint = segmenter.finder.fingerprint()
    assert segmenter.segment(frames[:1])[0].max() < 0.5
    model.classifier[-1].bias.data[15] = 50  # Pascal VOC's "person"
    assert segmenter.segment(frames[:1])[0].min() > 0.5
    assert segmenter.finder.fingerprint() != fingerprint


@pytest.mark.slow
def test_detr_frames_the_person_that_vgg_finds(frames):
    pytest.importorskip("transformers")
    finder = HuggingFaceFinder()
    fingerprint = finder.fingerprint()
    empty, box = (found > 0.5 for found in Segmenter(finder).segment(frames))
    silhouette = VGGSegmenter().segment(frames[1:])[0] > 0.5
    assert not empty.any()
    assert box[silhouette].mean() > 0.9
    assert silhouette[box].mean() > 0.4
    assert finder.fingerprint() == fingerprint


def test_bfloat16_gives_nearly_the_same_masks(frames):
    exact, fast = (
        VGGSegmenter(resolution=192, bfloat16=on).segment(frames[1:])[0]
        for on in (False, True)
    )
    assert 0 < abs(exact - fast).max() < 0.1


def clock(seconds=30):
    """A recording in which each sample holds its own time."""
    return mne.io.RawArray(
        np.arange(10 * seconds)[None] / 10, mne.create_info(1, 10.0, "eeg")
    )


def test_braindecode_recordings_that_each_show_one_video():
    raw = clock(12).set_annotations(mne.Annotations(5.2, 0.3, "BAD_blink"))
    recordings = BaseConcatDataset(
        [RawDataset(raw, {"stimulus": name, "subject": 1}) for name in "ab"]
    )
    assert WindowEpocher().transform(recordings).shape == (2, 12, 1, 10)
    dataset = create_fixed_length_windows(
        recordings,
        window_size_samples=40,
        window_stride_samples=40,
        drop_last_window=True,
    )
    windows = WindowEpocher().transform(dataset)
    expected = {
        "stimulus": list("aaabbb"),
        "stimulus_onset": [0.0, 4, 8] * 2,
        "subject": 1,
    }
    pd.testing.assert_frame_equal(
        windows.metadata[list(expected)], pd.DataFrame(expected)
    )
    np.testing.assert_allclose(windows.data[:, 0, 0, 0], expected["stimulus_onset"])
    assert np.argwhere(~windows.valid).tolist() == [[1, 1], [4, 1]]
    masks = datasets.simulate_masks(6, 4, (8, 8), 0)
    assert (
        HybridPredictiveCoder(max_epochs=1).fit(dataset, masks).predict(dataset).shape
        == masks.shape
    )


def test_braindecode_trials_whose_annotations_name_the_video():
    extras = [
        {"stimulus": "a", "stimulus_onset": 100},
        {"stimulus": "b", "stimulus_onset": 0},
    ]
    raw = clock().set_annotations(
        mne.Annotations([3, 15], 8, ["video"] * 2, extras=extras)
    )
    dataset = create_windows_from_events(
        BaseConcatDataset([RawDataset(raw)]),
        window_size_samples=40,
        window_stride_samples=40,
    )
    windows = WindowEpocher().transform(dataset)
    assert windows.metadata["stimulus"].tolist() == list("aabb")
    assert windows.metadata["stimulus_onset"].tolist() == [100, 104, 0, 4]
    np.testing.assert_allclose(windows.data[:, 0, 0, 0], [3, 7, 15, 19])
