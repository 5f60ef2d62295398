import subprocess
import sys

import mne
import mne_bids
import numpy as np
import pytest
from test_live import flicker

from mne_hpc import HybridPredictiveCoder
from mne_hpc.command.main import main
from mne_hpc.stimuli import video_duration


@pytest.fixture(scope="module")
def study(tmp_path_factory, write_video):
    """Three viewers of a film of 40 s, in BIDS. The third responds elsewhere."""
    folder = tmp_path_factory.mktemp("study")
    for subject, pattern in (
        ("01", (1, -1, 0)),
        ("02", (1, -1, 0)),
        ("03", (-1, 0, 1)),
    ):
        epoch, y = flicker(1, 40, pattern=pattern)
        noise = 5e-6 * np.random.default_rng(int(subject)).normal(size=(3, 42 * 64))
        raw = mne.io.RawArray(
            noise + np.pad(epoch.get_data()[0], [(0, 0), (64, 64)]), epoch.info
        )
        raw.set_annotations(mne.Annotations(1, 0, "film")).save(
            folder / f"{subject}_raw.fif"
        )
        path = mne_bids.BIDSPath(subject, task="watch", root=folder / "bids")
        options = dict(format="BrainVision", allow_preload=True, verbose="error")
        mne_bids.write_raw_bids(raw, path, event_id={"film": 1}, **options)
    write_video(
        folder / "film.mp4", (128 + 30 * y[0, :, 0]).clip(0, 255).astype(int), 16
    )
    return folder


def run(line):
    return main([*line.split(), "--quiet"])


STUDY = "bids --task watch --stimulus film=film.mp4"
MODEL = "--features luminance --fps 16 --passes 2"


def test_from_a_study_to_a_report(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    assert run(f"evaluate {STUDY} {MODEL} --linear") == 0
    assert "follow luminance" in capsys.readouterr().out
    assert "also beyond contrast" in (study / "report.html").read_text()
    assert run(f"evaluate {STUDY} {MODEL}") == 1
    assert (
        "report.html exists. To replace it, add --overwrite" in capsys.readouterr().err
    )


def test_fit_calibrate_and_replay(study, monkeypatch, capsys):
    monkeypatch.chdir(study)

    def score(model, more=""):
        replay = "--replay 03_raw.fif --fast --subject 3 --stimulus film=film.mp4"
        assert run(f"live {model}.safetensors {replay} {more}") == 0
        return float(capsys.readouterr().out.split()[-1])

    assert run(f"fit {STUDY} {MODEL} --subjects 1 2") == 0
    assert run(f"calibrate model.safetensors {STUDY} --subjects 3") == 0
    assert (
        score("model", "--seconds 3 --video view.mp4") < 0 < 0.2 < score("calibrated")
    )
    assert video_duration("view.mp4") == pytest.approx(4, abs=1)
    score("model", "--seconds 10 --save adapted.safetensors")
    assert HybridPredictiveCoder.load("adapted.safetensors").spec_.subjects[-1] == "3"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere --task watch", "nowhere"),
        ("live missing.safetensors --replay 03_raw.fif", "no model file"),
        ("live --stream headset", "Give a model"),
        (f"fit {STUDY} -o lost/model", "folder that exists"),
    ],
)
def test_failures_are_one_line_and_exit_with_1(
    line, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert run(line) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_by_itself(tmp_path):
    def call(*words):
        command = [sys.executable, "-m", "mne_hpc", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "calibrate" in call("--help").stdout
    assert call("fit").returncode == 2
    done = call("live", "--replay", "--fast", "--seconds", "4", "--video", "view.mp4")
    assert done.returncode == 0, done.stderr
    assert "simulated" in done.stdout
    assert video_duration(tmp_path / "view.mp4") == pytest.approx(4)
