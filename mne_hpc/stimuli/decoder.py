"""Open a video and turn its packets into frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer

from ..data.sources import open_container, video_streams

# FFmpeg's own decoders for WebM leave out the transparency.
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


class Decoder:
    """A file's video stream, and a decoder for it that does not paint over damage."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        self.codec = stream.codec_context.name
        self._context = stream.codec_context
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and self.codec in _WITH_ALPHA:
            context = av.CodecContext.create(_WITH_ALPHA[self.codec], "r")
            self._context = cast(av.VideoCodecContext, context)
        # Threads let damage through, and hang a forked process that frees them.
        self._context.thread_count = 1
        # H.264 would stop at the harmless references to frames before an open GOP. Its
        # damage shows as frames that are flagged or missing.
        if self.codec != "h264":
            self._context.options = {"err_detect": "explode"}

    def packets(self) -> Iterator[av.Packet]:
        """Yield the packets that hold data, in the order of decoding."""
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode(self, packet: av.Packet, label: int) -> list[av.VideoFrame]:
        """Give the frames that are ready; this packet's has ``label`` as its pts."""
        packet.pts = label
        return self._context.decode(packet)

    def drain(self) -> list[av.VideoFrame]:
        """Give the frames that are still held back, and start afresh."""
        frames = self._context.decode(None)
        self._context.flush_buffers()
        return frames


@contextmanager
def open_decoder(path: Path) -> Iterator[Decoder]:
    """Open a video, and report FFmpeg's errors with the file's name."""
    try:
        with open_container(path) as container:
            if not (streams := video_streams(container)):
                raise ValueError(f"{path} holds no video that can be decoded.")
            best = container.streams.best("video")
            stream = next((one for one in streams if one is best), streams[0])
            yield Decoder(container, stream)
    except (av.FFmpegError, OSError) as error:
        raise ValueError(
            f"{path} is corrupt or not a video: {error.strerror}."
        ) from error
