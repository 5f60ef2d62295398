import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.base import clone
from skorch.callbacks import GradientNormClipping

from mne_hpc import HybridPredictiveCoder, SeenStimulusWarning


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


def test_objects_are_left_out_with_a_warning(viewing, tmp_path):
    model = HybridPredictiveCoder(max_epochs=1, callbacks=[GradientNormClipping(1.0)])
    with pytest.warns(UserWarning, match="callbacks is not stored"):
        model.fit(*viewing).save(tmp_path / "model")
    assert HybridPredictiveCoder.load(tmp_path / "model").callbacks is None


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


def test_format_1_still_opens(tmp_path):
    expected = np.load(FORMATS / "1" / "predicted.npy")
    model = HybridPredictiveCoder.load(
        FORMATS / "1" / "model.safetensors", device="cpu"
    )
    np.testing.assert_allclose(model.predict(*frozen_data()), expected, atol=1e-5)
    folder = shutil.copytree(FORMATS / "1" / "checkpoints", tmp_path / "checkpoints")
    resumed = HybridPredictiveCoder(checkpoint_dir=folder, **TINY).fit(*frozen_data())
    assert len(list(folder.iterdir())) == 1
    np.testing.assert_allclose(resumed.predict(*frozen_data()), expected, atol=1e-5)
