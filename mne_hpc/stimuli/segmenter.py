"""The pipeline step that finds the people on screen."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy import ndimage
from torch.nn import functional as F

from ..files import file_digest
from ..models.devices import resolve_device
from ..models.person_head import PersonHead
from ..models.vgg import VGGFeatures, resize_for_vgg
from ..preprocessing.stateless import StatelessTransformer
from ..progress import progress
from ..windows import Windows
from .cache import MaskCache
from .schedule import Frame, frames_on_screen, group_by_file
from .weights import PERSON_HEAD, VGG16, find_backbone

_SPECK = 0.002  # share of the frame below which a patch gets no box


class VGGSegmenter(StatelessTransformer):
    """Mark the people in the frame that is on screen when each window starts.

    Parameters
    ----------
    output : "silhouettes" | "boxes"
        Outlines, or a filled box around each separate figure, as in the paper.
    mask_shape : tuple of int
        Height and width of the masks. They cover the whole frame, whatever its shape.
    threshold : float
        Probability above which a pixel belongs to a person.
    resolution : int
        Pixels along the longer side at which VGG-16 sees a frame. Time grows with its
        square. The head was trained at 320.
    weights : str | path-like
        VGG-16's ImageNet weights: a name on the Hugging Face hub, or a local
        ``.safetensors`` or ``.pth`` file.
    head : path-like | None
        A head from ``scripts/train_person_head.py``. Default: the one shipped.
    cache_dir : path-like | None
        Where masks are kept. Default: ``MNE_HPC_CACHE_DIR``, or else the user's cache
        folder.
    device : str
        A PyTorch device, or ``"auto"`` for CUDA where there is one.
    """

    def __init__(
        self,
        output: Literal["silhouettes", "boxes"] = "silhouettes",
        mask_shape: tuple[int, int] = (36, 64),
        threshold: float = 0.5,
        resolution: int = 320,
        weights: str | Path = VGG16,
        head: str | Path | None = None,
        cache_dir: str | Path | None = None,
        device: str = "auto",
    ) -> None:
        self.output = output
        self.mask_shape = mask_shape
        self.threshold = threshold
        self.resolution = resolution
        self.weights = weights
        self.head = head
        self.cache_dir = cache_dir
        self.device = device

    def transform(self, X: Windows) -> Windows:
        """Add masks of the stimuli that the metadata name.

        Parameters
        ----------
        X : Windows
            From :class:`~mne_hpc.WindowEpocher`, with the metadata column ``stimulus``
            and optionally ``stimulus_onset``.

        Returns
        -------
        Windows
            With ``masks`` of shape (n_epochs, n_windows, height, width), 0 or 1.
        """
        if not isinstance(X, Windows):
            raise TypeError(
                f"VGGSegmenter takes Windows, not {type(X).__name__}. Put a "
                "WindowEpocher before it."
            )
        settings, epochs = self._settings(), frames_on_screen(X)
        needed = group_by_file(epochs)
        cache = self._cache()
        bank = []
        rows: dict[Frame, int] = {}
        with progress(None, "Segmenting", unit=" frames", delay=1) as bar:
            segment = self._frame_to_mask(bar.update)
            for path, times in needed.items():
                bank.append(cache.masks(path, np.array(times), segment))
                rows |= {(path, t): row for row, t in enumerate(times, len(rows))}
        return replace(
            X,
            mask_bank=np.concatenate(bank, dtype=np.float32),
            mask_index=np.array([[rows[frame] for frame in row] for row in epochs]),
            mask_settings=settings,
        )

    def segment(self, images: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Find the people in pictures.

        Parameters
        ----------
        images : iterable of ndarray of uint8, shape (height, width, 3)
            RGB pictures of any sizes.

        Returns
        -------
        list of ndarray of float32, shape (height, width)
            Each pixel's probability of showing a person, at each picture's own size.
        """
        self._settings()
        probabilities = []
        for index, image in enumerate(map(np.asarray, images)):
            if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
                raise ValueError(
                    f"Image {index} must be RGB uint8 of shape (height, width, 3), got "
                    f"{image.dtype} of shape {image.shape}."
                )
            probabilities.append(self._probabilities(image, image.shape[:2]))
        return probabilities

    def _settings(self) -> dict[str, Any]:
        """Check the parameters, and return those that give the masks their meaning."""
        if self.output not in ("silhouettes", "boxes"):
            raise ValueError(
                f"output must be 'silhouettes' or 'boxes', got {self.output!r}."
            )
        if np.shape(self.mask_shape) != (2,) or min(self.mask_shape) < 1:
            raise ValueError(f"mask_shape must be (height, width): {self.mask_shape}.")
        if not 0 < self.threshold < 1:
            raise ValueError(f"threshold must be between 0 and 1: {self.threshold}.")
        if not 32 <= self.resolution <= 2048:
            raise ValueError(f"resolution must be from 32 to 2048: {self.resolution}.")
        return {
            "segmenter": "vgg16",
            "output": self.output,
            "mask_shape": [int(side) for side in self.mask_shape],
            "threshold": float(self.threshold),
            "resolution": int(self.resolution),
            "head": None if self.head is None else file_digest(self._files()[1]),
        }

    def _files(self) -> tuple[Path, Path]:
        return find_backbone(self.weights), Path(self.head or PERSON_HEAD).expanduser()

    def _cache(self) -> MaskCache:
        weights = [file_digest(file) for file in self._files()]
        return MaskCache(self.cache_dir, self._settings() | {"weights": weights})

    def _frame_to_mask(
        self, count: Callable[[], object]
    ) -> Callable[[np.ndarray], np.ndarray]:
        def frame_to_mask(frame: np.ndarray) -> np.ndarray:
            count()
            mask = self._probabilities(frame, self.mask_shape) > self.threshold
            return fill_boxes(mask) if self.output == "boxes" else mask

        return frame_to_mask

    @torch.no_grad()
    def _probabilities(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        files, device = self._files(), resolve_device(self.device)
        vgg, head = _load(*files, tuple(map(file_digest, files)), device)
        logits = head(*vgg(resize_for_vgg(image, self.resolution)[None].to(device)))
        logits = F.interpolate(logits, tuple(shape), mode="bilinear", antialias=True)
        return logits[0, 0].sigmoid().cpu().numpy()


def fill_boxes(silhouettes: np.ndarray) -> np.ndarray:
    """Replace each connected figure of a boolean mask by its bounding box."""
    labels, _ = ndimage.label(silhouettes)
    boxes = np.zeros_like(silhouettes)
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if (labels[box] == label).sum() >= _SPECK * labels.size:
            boxes[box] = True
    return boxes


@lru_cache(maxsize=1)
def _load(
    backbone: Path, head_file: Path, digests: tuple[str, ...], device: str
) -> tuple[VGGFeatures, PersonHead]:
    with torch.device("meta"):
        head = PersonHead()
    try:
        head.load_state_dict(load_file(head_file), assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(f"{head_file} is not a person head: {error}") from error
    return VGGFeatures(backbone).to(device), head.eval().to(device)
