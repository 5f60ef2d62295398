from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import Callback

from mne_hpc import Evaluation, HybridPredictiveCoder, RidgeDecoder, evaluate

TABLES = "scores", "subjects", "verdicts", "evidence", "courses", "match_mismatch"


class Crash(Callback):
    """Count the fits, and fail once a file allows no more."""

    def __init__(self, ledger):
        self.ledger = ledger

    def on_train_begin(self, net, **kwargs):
        ledger = Path(self.ledger)
        if not (left := int(ledger.read_text())):
            raise MemoryError
        ledger.write_text(str(left - 1))


def assert_same(first, second):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name))
    assert str(first) == str(second)
    np.testing.assert_array_equal(first.response().data, second.response().data)
    for one, other in zip(first.models, second.models, strict=True):
        np.testing.assert_array_equal(
            one.predict(first.examples), other.predict(second.examples)
        )


@pytest.mark.parametrize("model", [RidgeDecoder(), HybridPredictiveCoder(max_epochs=1)])
def test_an_evaluation_comes_back_whole(model, viewing, tmp_path):
    result = evaluate(model, viewing[0].copy().pick("eeg"), viewing[1], random_state=0)
    result.save(path := tmp_path / "result.safetensors")
    loaded = Evaluation.load(path)
    assert_same(result, loaded)
    pd.testing.assert_frame_equal(result.contributions, loaded.contributions)
    pd.testing.assert_frame_equal(result.left_out, loaded.left_out)
    assert loaded.settings == result.settings
    np.testing.assert_array_equal(loaded.splits[1].test, result.splits[1].test)
    with pytest.raises(FileExistsError):
        result.save(path)
    with pytest.raises(ValueError, match="is an evaluation, not a model"):
        HybridPredictiveCoder.load(path)
    path.write_bytes(path.read_bytes().replace(b"Fp1", b"Fp2"))
    with pytest.raises(ValueError, match="damaged"):
        Evaluation.load(path)


def test_models_with_code_of_their_own_are_left_out(viewing, tmp_path):
    pipe = make_pipeline(FunctionTransformer(lambda windows: windows), RidgeDecoder())
    result = evaluate(pipe, *viewing, contributions=False)
    with pytest.warns(UserWarning, match="models are not stored"):
        result.save(tmp_path / "result.safetensors")
    loaded = Evaluation.load(tmp_path / "result.safetensors")
    assert loaded.models == [None, None]
    assert loaded.verdict == result.verdict
    assert len(loaded.report()) > 8


@pytest.mark.slow
@pytest.mark.parametrize("on_dask", [False, True])
def test_a_killed_evaluation_goes_on(viewing, tmp_path, on_dask, dask):
    ledger = tmp_path / "fits left"
    model = HybridPredictiveCoder(
        max_epochs=1, batch_size=4, callbacks=[Crash(str(ledger))]
    )

    def run(n_fits, masks=viewing[1], folder="splits"):
        ledger.write_text(str(n_fits))
        with dask(on_dask):
            return evaluate(
                model,
                viewing[0],
                masks,
                contributions=False,
                checkpoint_dir=tmp_path / folder,
                n_jobs=-1 if on_dask else None,
            )

    with pytest.raises(MemoryError):
        run(3)  # a split takes two
    resumed = run(2)
    assert ledger.read_text() == "0"
    assert_same(resumed, run(4, folder="anew"))
    with pytest.raises(MemoryError):
        run(0, 1 - viewing[1])


def test_an_edited_step_gets_splits_of_its_own(viewing, tmp_path):
    def count_files(function):
        pipe = make_pipeline(FunctionTransformer(function), RidgeDecoder())
        evaluate(pipe, *viewing, contributions=False, checkpoint_dir=tmp_path)
        return len(list(tmp_path.glob("split-*")))

    sign = np.ones(1, np.float32)
    assert count_files(lambda w: replace(w, data=sign * w.data)) == 2
    assert count_files(lambda w: replace(w, data=sign * w.data)) == 2
    assert count_files(lambda w: replace(w, data=sign * abs(w.data))) == 4
    sign = -sign
    assert count_files(lambda w: replace(w, data=sign * w.data)) == 6
