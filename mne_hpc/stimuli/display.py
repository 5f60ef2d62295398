"""Turn decoded frames into the pixels that a viewer sees."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

_BACKDROP = (128, 128, 128)
_AVERAGING = (
    Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)


class Display:
    """The scalers for one file's frames, whose pixels are ``aspect`` wide by 1 high.

    PyAV's shared scaler may own threads, for which a forked process waits for ever.
    """

    def __init__(self, aspect: Fraction | None = None) -> None:
        self.aspect = aspect or 1
        self.to_rgba, self.to_screen, self.to_thumbnail = (
            VideoReformatter() for _ in range(3)
        )


@dataclass(frozen=True)
class ShownFrame:
    """A decoded frame, on screen from ``start`` to ``end`` seconds."""

    frame: av.VideoFrame
    display: Display
    start: float
    end: float

    def rgb(self) -> np.ndarray:
        """Give a new array of what a player shows, (height, width, 3) of uint8."""
        width = round(self.frame.width * self.display.aspect)
        pixels = self.display.to_screen.reformat(
            self._opaque(), width, self.frame.height, "rgb24", threads=1
        ).to_ndarray()
        matrix = self.frame.side_data.get("DISPLAYMATRIX")
        if matrix is not None:
            (right, right_to_down), (down_to_right, down) = np.frombuffer(
                bytes(matrix), np.int32
            ).reshape(3, 3)[:2, :2]
            if abs(right_to_down) > abs(right):
                pixels = pixels.swapaxes(0, 1)
                right, down = down_to_right, right_to_down
            pixels = pixels[:: -1 if down < 0 else 1, :: -1 if right < 0 else 1]
        return pixels.copy()

    def thumbnail(self, height: int, width: int) -> np.ndarray:
        """Average the frame as it is stored down to (height, width, 3) of uint8."""
        return self.display.to_thumbnail.reformat(
            self._opaque(), width, height, "rgb24", interpolation=_AVERAGING, threads=1
        ).to_ndarray()

    def _opaque(self) -> av.VideoFrame:
        layout = self.frame.format
        if not layout.has_palette and not any(c.is_alpha for c in layout.components):
            return self.frame
        rgba = self.display.to_rgba.reformat(self.frame, format="rgba", threads=1)
        picture = Image.fromarray(rgba.to_ndarray())
        return av.VideoFrame.from_ndarray(over_backdrop(picture))


def over_backdrop(picture: Image.Image) -> np.ndarray:
    """Give a picture as RGB, with any transparent parts over mid-grey."""
    backdrop = Image.new("RGBA", picture.size, _BACKDROP)
    backdrop.alpha_composite(picture.convert("RGBA"))
    return np.array(backdrop.convert("RGB"))
