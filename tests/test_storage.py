import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from skorch.callbacks import GradientNormClipping

from mne_hpc import (
    Evaluation,
    HybridPredictiveCoder,
    RidgeDecoder,
    SeenStimulusWarning,
    evaluate,
)
from mne_hpc.data.reading import read_training_data
from mne_hpc.decoding.storage import read_file


@pytest.mark.parametrize(
    "params", [{}, {"objective": "paper", "n_steps": 3, "module__prednet_widths": [4]}]
)
def test_round_trip(viewing, tmp_path, params):
    model = HybridPredictiveCoder(max_epochs=2, random_state=0, **params).fit(*viewing)
    model.save(tmp_path / "model.safetensors")
    assert [file.name for file in tmp_path.iterdir()] == ["model.safetensors"]
    loaded = HybridPredictiveCoder.load(tmp_path / "model.safetensors")
    assert loaded.get_params(deep=False) == model.get_params(deep=False)
    assert loaded.spec_ == model.spec_
    assert loaded.history[:, "valid_kl"] == model.history[:, "valid_kl"]
    for other in (loaded, clone(loaded).fit(*viewing)):
        np.testing.assert_array_equal(other.predict(*viewing), model.predict(*viewing))
    with pytest.warns(SeenStimulusWarning):
        assert loaded.score(*viewing) == model.score(*viewing)
    assert len(loaded.partial_fit(*viewing).history) == 4


def test_a_model_with_empty_arrays_and_its_own_optimiser(viewing, tmp_path):
    model = HybridPredictiveCoder(
        max_epochs=1,
        train_split=None,
        optimizer=torch.optim.SGD,
        optimizer__momentum=0.9,
    )
    eyes = viewing[0].copy().pick("eog")
    with pytest.warns(UserWarning, match="optimizer is not stored"):
        model.fit(eyes, viewing[1]).save(tmp_path / "model")
    loaded = HybridPredictiveCoder.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(eyes), model.predict(eyes))


def test_objects_are_left_out_with_a_warning(viewing, tmp_path):
    model = HybridPredictiveCoder(max_epochs=1, callbacks=[GradientNormClipping(1.0)])
    with pytest.warns(UserWarning, match="callbacks is not stored"):
        model.fit(*viewing).save(tmp_path / "model")
    assert HybridPredictiveCoder.load(tmp_path / "model").callbacks is None


def test_saving_replaces_only_when_told_and_keeps_mode_and_link(fitted, tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("mine")
    file.chmod(0o640)
    link.symlink_to(file)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fitted.save(link)
    assert file.read_text() == "mine"
    fitted.save(link, overwrite=True)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o640
    assert HybridPredictiveCoder.load(file).spec_ == fitted.spec_


def test_damaged_and_newer_files(fitted, tmp_path):
    path = tmp_path / "model"
    fitted.save(path)
    whole, tensors = path.read_bytes(), load_file(path)
    with safe_open(path, "pt") as file:
        header = file.metadata()
    save_file(tensors, tmp_path / "newer", header | {"mne_hpc_format": "99"})
    with pytest.raises(ValueError, match="newer mne_hpc, in format 99"):
        HybridPredictiveCoder.load(tmp_path / "newer")
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
        whole.replace(b"hEOG", b"xEOG"),
    ):
        (tmp_path / "spoilt").write_bytes(content)
        with pytest.raises(ValueError, match="spoilt is damaged"):
            HybridPredictiveCoder.load(tmp_path / "spoilt")


FORMATS = Path(__file__).parent / "formats"
TINY = dict(
    max_epochs=2,
    random_state=0,
    device="cpu",
    module__n_latent_channels=1,
    module__prednet_widths=[2, 2],
    module__n_features=2,
)


def frozen_data():
    """Data from whole numbers alone, so that they are the same everywhere."""
    signals = (np.arange(6 * 2 * 64).reshape(6, 2, 64) ** 2 % 97) / 64
    metadata = pd.DataFrame({"stimulus": list("abcabc"), "subject": [1, 1, 1, 2, 2, 2]})
    epochs = mne.EpochsArray(
        signals, mne.create_info(2, 16.0, "eeg"), metadata=metadata
    )
    return epochs, np.arange(6 * 4 * 16).reshape(6, 4, 4, 4) % 7 < 3


def frozen_features():
    """Windows with both views."""
    epochs, masks = frozen_data()
    features = np.arange(6 * 16 * 2).reshape(6, 16, 2) ** 3 % 11
    return read_training_data(read_training_data(epochs, masks), features)


def frozen_outputs(model):
    windows = frozen_features()
    methods = "predict", "forecast", "predict_features", "predict_signals"
    outputs = [getattr(model, name)(windows) for name in (*methods, "score_samples")]
    outputs.append(model.score_samples(frozen_data()[0], windows.features))
    return np.concatenate([np.ravel(x) for x in (*outputs, model.response().data)])


@pytest.mark.parametrize("version", ["2", "3"])
def test_later_formats_still_open(tmp_path, version):
    expected = np.load(FORMATS / version / "outputs.npy")
    model = HybridPredictiveCoder.load(
        FORMATS / version / "model.safetensors", device="cpu"
    )
    np.testing.assert_allclose(frozen_outputs(model), expected, atol=1e-4)
    folder = shutil.copytree(
        FORMATS / version / "checkpoints", tmp_path / "checkpoints"
    )
    resumed = HybridPredictiveCoder(checkpoint_dir=folder, **TINY)
    resumed.fit(frozen_features())
    assert len(list(folder.iterdir())) == 1
    assert [bool(row["batches"]) for row in resumed.history] == [False, True]
    assert resumed.history[0, "train_loss"] == model.history[0, "train_loss"]
    assert resumed.history[1, "train_loss"] == pytest.approx(
        model.history[1, "train_loss"], rel=0.05
    )


def frozen_evaluation(folder):
    epochs, masks = frozen_data()
    confounds = frozen_features().features
    options = dict(n_permutations=99, checkpoint_dir=folder, random_state=0)
    return evaluate(RidgeDecoder(2), epochs, masks, confounds=confounds, **options)


def test_an_evaluation_of_format_3_still_opens(tmp_path):
    result = Evaluation.load(FORMATS / "3" / "evaluation.safetensors")
    expected = (FORMATS / "3" / "evaluation.txt").read_text()
    assert result.brier_table().to_string() in expected
    assert len(result.report()) > 10
    assert (
        result.models[0].predict(result.examples).shape == result.examples.masks.shape
    )
    folder = shutil.copytree(FORMATS / "3" / "splits", tmp_path / "splits")
    pd.testing.assert_frame_equal(frozen_evaluation(folder).scores, result.scores)
    assert len(list(folder.iterdir())) == len(result.splits)


def test_an_unfinished_checkpoint_of_format_1_finishes(tmp_path):
    folder = shutil.copytree(FORMATS / "1-unfinished", tmp_path / "checkpoints")
    (file,) = folder.iterdir()
    stored, weights = read_file(file, "checkpoint")
    params = {name: value for name, value in TINY.items() if name != "max_epochs"}
    model = HybridPredictiveCoder(checkpoint_dir=folder, patience=None, **params)
    for _ in range(2):
        model.fit(*frozen_data())
        assert (stored["format"], len(stored["history"])) == (1, 17)
        assert model.history[:17] == stored["history"]
        assert len(model.history) == 20
        assert model.linear_ is None
    # The file holds 17 updates, and each later pass has ten.
    assert {int(state["step"]) for state in model.optimizer_.state.values()} == {47}
    assert not model.history[-1]["batches"]  # the second fit found it finished
    name = "signal_decoder.layers.1.weight"
    pair = model.network.state_dict()[name], weights[f"network/{name}"]
    assert 0.8 < np.corrcoef(*(x.ravel() for x in pair))[0, 1] < 1


class Trained(torch.nn.Module):
    """An encoder without PyTorch's layers, which describe themselves by version."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(32) / 16)

    def forward(self, x):
        return self.weight * x.flatten(1)


@pytest.mark.parametrize(
    ("params", "former"),
    [
        (
            {"objective": "paper"},
            dict(criterion__kl=1, criterion__latent=1, criterion__signal=1, lr=1e-3),
        ),
        ({"encoder": Trained()}, {"optimizer__param_groups": []}),
    ],
)
def test_a_checkpoint_is_resumed_only_with_the_defaults_of_its_day(
    tmp_path, params, former
):
    folder = shutil.copytree(FORMATS / "3-first-defaults", tmp_path / "checkpoints")
    for more, trained in (({}, [True, True]), (former, [False, True])):
        model = HybridPredictiveCoder(checkpoint_dir=folder, **TINY | params | more)
        history = model.fit(*frozen_data()).history
        assert [bool(row["batches"]) for row in history] == trained
        assert len(list(folder.iterdir())) == 3


def test_a_model_of_format_1_can_be_used_and_saved_again(tmp_path):
    model = HybridPredictiveCoder.load(FORMATS / "1" / "model.safetensors")
    assert np.isfinite(model.score_samples(*frozen_data())).all()
    model.partial_fit(*frozen_data()).save(tmp_path / "model")
    np.testing.assert_array_equal(
        HybridPredictiveCoder.load(tmp_path / "model").predict(*frozen_data()),
        model.predict(*frozen_data()),
    )
    assert clone(model).fit(*frozen_data()).linear_ is not None


def test_a_model_of_format_1_still_opens_whole():
    folder, (epochs, masks) = FORMATS / "1", frozen_data()
    model = HybridPredictiveCoder.load(folder / "model.safetensors", device="cpu")
    expected = np.load(folder / "predicted.npy")
    np.testing.assert_allclose(model.predict(epochs, masks), expected, atol=1e-5)
    np.testing.assert_allclose(model.mean_mask_, masks.mean((0, 1)), atol=1e-6)
    assert model.train_index_.tolist() == [1, 2, 4, 5]
    assert model.valid_index_.tolist() == [0, 3]
    assert (model.batch_size, model.seed_, len(model.history)) == (16, 209652396, 2)
    with pytest.warns(SeenStimulusWarning, match="6 epochs"):
        model.score(epochs, masks)


@pytest.mark.parametrize(
    ("name", "params"), [("1", {}), ("1-stopped", dict(max_epochs=24, patience=3))]
)
def test_a_finished_checkpoint_of_format_1_gives_its_best_pass(tmp_path, name, params):
    expected = np.load(FORMATS / name / "predicted.npy")
    folder = shutil.copytree(FORMATS / name / "checkpoints", tmp_path / "checkpoints")
    resumed = HybridPredictiveCoder(checkpoint_dir=folder, **TINY | params)
    resumed.fit(*frozen_data())
    assert len(list(folder.iterdir())) == 1
    np.testing.assert_allclose(resumed.predict(*frozen_data()), expected, atol=1e-5)
