"""VGG-16 as a frozen feature extractor."""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import VGG16_Weights, vgg16

_TAPS = (22, 25, 29)  # the ReLUs after conv4_3, conv5_1 and conv5_3
_IMAGENET = VGG16_Weights.IMAGENET1K_V1.transforms()


def resize_for_vgg(image: np.ndarray, resolution: int) -> Tensor:
    """Scale a picture so that its longer side has ``resolution`` pixels.

    Parameters
    ----------
    image : ndarray of uint8, shape (height, width, 3)
        An RGB picture.
    resolution : int
        Pixels along the longer side. Both sides are rounded to multiples of 32.

    Returns
    -------
    Tensor, shape (3, new_height, new_width)
        The picture, from 0 to 1.
    """
    scale = resolution / max(image.shape[:2])
    size = [32 * max(1, round(side * scale / 32)) for side in image.shape[:2]]
    pixels = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1) / 255
    return F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]


class VGGFeatures(nn.Module):
    """The convolutions of torchvision's VGG-16, frozen.

    Parameters
    ----------
    weights : Path
        ImageNet weights under torchvision's names: a ``.pth`` or safetensors file.
    """

    def __init__(self, weights: Path) -> None:
        super().__init__()
        with torch.device("meta"):
            self.features = vgg16().features[: _TAPS[-1] + 1]
        try:
            self.load_state_dict(_read(weights, list(self.state_dict())), assign=True)
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{weights} does not hold the weights of torchvision's VGG-16: {error}"
            ) from error
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute feature maps.

        Parameters
        ----------
        images : Tensor, shape (batch, 3, height, width)
            RGB pictures, from 0 to 1.

        Returns
        -------
        fine : Tensor, shape (batch, 512, height / 8, width / 8)
        coarse : Tensor, shape (batch, 1024, height / 16, width / 16)
        """
        mean, std = images.new_tensor([_IMAGENET.mean, _IMAGENET.std])[..., None, None]
        x = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        taps = []
        for index, layer in enumerate(self.features):
            x = layer(x)
            if index in _TAPS:
                taps.append(x.log1p())  # activations are heavy-tailed
        return taps[0], torch.cat(taps[1:], dim=1)


def _read(file: Path, names: list[str]) -> dict[str, Tensor]:
    if file.suffix in (".pth", ".pt"):
        state = torch.load(file, map_location="cpu", weights_only=True)
        return {name: state[name] for name in names}
    with safe_open(file, framework="pt") as tensors:
        return {name: tensors.get_tensor(name) for name in names}
