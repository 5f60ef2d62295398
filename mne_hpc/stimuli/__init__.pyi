from .frames import read_frames as read_frames
from .frames import video_duration as video_duration
from .segmenter import VGGSegmenter as VGGSegmenter
