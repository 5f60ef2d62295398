"""The simulators, under the names by which users import them."""

from ..simulation.scenes import simulate_masks, simulate_videos
from ..simulation.viewer import simulate_viewer

__all__ = ["simulate_masks", "simulate_videos", "simulate_viewer"]
