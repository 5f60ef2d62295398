"""Depth, transparency and animation, whatever a file is called."""

import av
import numpy as np
import pytest
from PIL import Image

from mne_hpc import VideoFeatures, WindowEpocher, datasets
from mne_hpc.data.sources import is_picture, is_video
from mne_hpc.stimuli import read_frames, video_duration
from mne_hpc.stimuli.frames import open_frames

GREYS = [Image.new("RGB", (16, 16), (level,) * 3) for level in (40, 120, 200)]


def levels(path, times):
    return read_frames(path, times).mean((1, 2, 3))


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        ("png", "<u2", 65535),
        ("pgm", "<u2", 65535),
        ("tif", "<u2", 65535),
        ("tif", ">u2", 65535),
        ("tif", "i4", 65535),
        ("tif", "f4", 1),
        ("pfm", "f4", 1),
    ],
)
def test_deep_grey(tmp_path, suffix, dtype, white):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray((white * np.array([[0, 0.2, 1]])).astype(dtype)).save(path)
    assert read_frames(path, [0])[0, 0, :, 1].tolist() == [0, 51, 255]


def test_pgm_states_its_white(tmp_path):
    path = tmp_path / "a.pgm"
    path.write_bytes(b"P5 2 1 4095\n" + np.array([819, 4095], ">u2").tobytes())
    assert read_frames(path, [0])[0, 0, :, 1].tolist() == [51, 255]


@pytest.mark.parametrize(
    "value", [*np.float32([200, -1, np.nan]), *np.int32([200, -300, 2**20])]
)
def test_unknown_white(tmp_path, value):
    Image.fromarray(np.full((2, 2), value)).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"a\.tif.*which is white"):
        read_frames(tmp_path / "a.tif", [0])


@pytest.mark.parametrize(
    ("name", "picture", "options", "expected"),
    [
        ("a.png", Image.new("LA", (2, 2), (0, 128)), {}, 64),
        ("a.png", Image.new("I;16", (2, 2), 999), {"transparency": 999}, 128),
        ("a.png", Image.new("P", (2, 2), 0), {"transparency": 0}, 128),
        ("a.gif", Image.new("RGBA", (2, 2), 0), {}, 128),
        ("a.tif", Image.new("CMYK", (2, 2), (0, 0, 0, 55)), {}, 200),
    ],
)
def test_modes(tmp_path, name, picture, options, expected):
    picture.save(tmp_path / name, **options)
    assert levels(tmp_path / name, [0, 9]) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif", "a"])
@pytest.mark.parametrize("form", ["MPO", "TIFF", "GIF", "PNG", "WEBP"])
def test_stills_by_content(tmp_path, name, form):
    path, (first, *rest) = tmp_path / name, (grey.copy() for grey in GREYS)
    pages = rest if form in ("MPO", "TIFF") else []
    first.save(path, form, save_all=True, append_images=pages)
    assert is_picture(path) and not is_video(path)
    assert video_duration(path) == np.inf
    assert levels(path, [0, 99]) == pytest.approx(40, abs=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a"])
@pytest.mark.parametrize("form", ["GIF", "PNG", "WEBP", "AVIF"])
def test_animations_by_content(tmp_path, name, form):
    path, delays = tmp_path / name, [100, 700, 250]
    GREYS[0].save(
        path, form, save_all=True, append_images=GREYS[1:], duration=delays, loop=0
    )
    assert is_video(path) and not is_picture(path)
    assert video_duration(path) == pytest.approx(1.05)
    found = levels(path, [0.09, 0.1, 0.79, 0.8, 1.04])
    assert found == pytest.approx([40, 120, 120, 200, 200], abs=3)
    with pytest.raises(ValueError, match="too short"):
        read_frames(path, [1.05])


def test_features_of_an_animation(tmp_path):
    path = tmp_path / "a.webp"
    GREYS[0].save(path, save_all=True, append_images=GREYS[1:], duration=1000)
    epochs, _ = datasets.simulate_viewer(np.zeros((1, 3, 4, 4)), random_state=0)
    epochs.metadata = epochs.metadata.assign(stimulus=str(path))
    step = VideoFeatures(["luminance"], fps=1)
    found = step.transform(WindowEpocher().transform(epochs)).features
    assert 255 * found.ravel() == pytest.approx([40, 120, 200], abs=3)


def test_a_name_says_nothing_once_the_file_exists(tmp_path, write_video):
    path = tmp_path / "a.jpg"
    assert is_picture(path) and not is_picture("a.mp4") and not is_picture(3)
    write_video(tmp_path / "a.ts", [40, 200]).rename(path)
    assert is_video(path) and not is_picture(path)
    assert levels(path, [0, 0.1]) == pytest.approx([40, 200], abs=3)
    GREYS[1].save(path)
    assert levels(path, [0, 9]) == pytest.approx(120, abs=1)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_transparent_animation(tmp_path, suffix):
    pixels = np.zeros((2, 16, 32, 4), np.uint8)
    pixels[0, :, :16] = pixels[1, :, 16:] = 255
    pixels[:, 0, [0, -1]] = pixels[:, -1, [0, -1]] = 255  # or WebP crops the clear half
    first, second = map(Image.fromarray, pixels)
    path, disposal = tmp_path / f"a.{suffix}", 2 if suffix == "gif" else 0
    first.save(
        path, save_all=True, append_images=[second], duration=100, disposal=disposal
    )
    found = read_frames(path, [0, 0.1])[:, 8, [4, 28], 0]
    np.testing.assert_allclose(found, [[255, 128], [128, 255]], atol=4)


@pytest.mark.parametrize(
    ("name", "codec", "layout", "expected"),
    [
        ("a.mp4", "libx264", "yuv420p10le", 40),
        ("a.mkv", "ffv1", "yuv444p12le", 40),
        ("a.mkv", "ffv1", "gray16le", 40),
        ("a.mkv", "ffv1", "yuva420p", 106),
        ("a.mov", "qtrle", "argb", 106),
        ("a.mov", "prores_ks", "yuva444p10le", 106),
        ("a.webm", "libvpx-vp9", "yuva420p", 106),
    ],
)
def test_deep_and_transparent_video(tmp_path, name, codec, layout, expected):
    pixels = np.full((32, 32, 4), (40, 40, 40, 64), np.uint8)
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 10, width=32, height=32, pix_fmt=layout)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")))
        container.mux(stream.encode())
    assert levels(tmp_path / name, [0, 0.2]) == pytest.approx(expected, abs=3)
    with open_frames(tmp_path / name) as frames:
        assert next(frames).thumbnail(8, 8).mean() == pytest.approx(expected, abs=3)
