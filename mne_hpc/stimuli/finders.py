"""Adapters from other libraries' models to the finder of a Segmenter."""

from functools import cached_property
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.segmentation import DeepLabV3_ResNet50_Weights

_SEMANTIC_INPUT = DeepLabV3_ResNet50_Weights.DEFAULT.transforms()
_COCO_PERSON, _VOC_PERSON = 1, 15


class TorchvisionFinder:
    """Find people with one of torchvision's detection or segmentation models.

    A detector gives filled boxes, and Mask R-CNN and semantic models give silhouettes.

    Parameters
    ----------
    model : torch.nn.Module
        Such as ``ssd300_vgg16(weights="DEFAULT")``. It runs on the device it is on.
    label : int | None
        The class of people. Default: that of torchvision's weights, which is 1 for
        detection and 15 for semantic segmentation.
    """

    def __init__(self, model: nn.Module, label: int | None = None) -> None:
        self.model = model
        self.label = label

    @property
    def name(self) -> str:
        """What a saved model records of this finder."""
        return type(self.model).__name__

    def fingerprint(self) -> str:
        """Hash the weights and the settings."""
        return _hash(self.model, self.label)

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Map RGB uint8, (height, width, 3), to a 2-D array of probabilities."""
        device = next(self.model.eval().parameters()).device
        pixels = torch.tensor(image.copy(), device=device).permute(2, 0, 1) / 255
        if not hasattr(self.model, "transform"):  # only detectors prepare their input
            logits = self.model(_SEMANTIC_INPUT(pixels)[None])["out"][0]
            label = _VOC_PERSON if self.label is None else self.label
            return logits.softmax(0)[label].cpu().numpy()
        label = _COCO_PERSON if self.label is None else self.label
        return _paint(self.model([pixels])[0], label, image.shape[:2])


class HuggingFaceFinder:
    """Find people, as filled boxes, with an object detector from ``transformers``.

    It needs the extra ``mne-hpc[detr]``.

    Parameters
    ----------
    name : str
        A model on the Hugging Face hub, or a local folder.
    label : str
        The model's name for people.
    device : str
        A PyTorch device.
    """

    def __init__(
        self,
        name: str = "facebook/detr-resnet-50",
        label: str = "person",
        device: str = "cpu",
    ) -> None:
        self.name = name
        self.label = label
        self.device = device

    def fingerprint(self) -> str:
        """Hash the weights and the settings."""
        processor, model = self._loaded
        return _hash(model, self.label, processor.to_json_string())

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Map RGB uint8, (height, width, 3), to probabilities, (height, width)."""
        processor, model = self._loaded
        labels = {name: index for index, name in model.config.id2label.items()}
        if self.label not in labels:
            raise ValueError(
                f"{self.name} has no class {self.label!r}: {list(labels)}."
            )
        inputs = processor(
            images=image.copy(), input_data_format="channels_last", return_tensors="pt"
        )
        outputs = model.to(self.device)(**inputs.to(self.device))
        (found,) = processor.post_process_object_detection(
            outputs, 0.05, [image.shape[:2]]
        )
        return _paint(found, int(labels[self.label]), image.shape[:2])

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        try:
            from transformers import AutoImageProcessor, AutoModelForObjectDetection
        except ImportError as error:
            raise ImportError("Install mne_hpc with its extra [detr].") from error
        model = AutoModelForObjectDetection.from_pretrained(self.name)
        return AutoImageProcessor.from_pretrained(self.name), model.eval()


def _paint(found: dict[str, Tensor], label: int, shape: tuple[int, ...]) -> np.ndarray:
    """Give each pixel the highest score of the people who cover it."""
    probabilities = np.zeros(shape, np.float32)
    for index in torch.nonzero(found["labels"] == label)[:, 0]:
        if "masks" in found:
            region = found["masks"][index, 0].cpu().numpy() > 0.5
        else:
            left, top, right, bottom = (
                found["boxes"][index].round().clamp(0).int().tolist()
            )
            region = np.s_[top:bottom, left:right]  # type: ignore[assignment]
        score = float(found["scores"][index])
        probabilities[region] = np.maximum(probabilities[region], score)
    return probabilities


def _hash(model: nn.Module, *settings: Any) -> str:
    weights = [tensor.cpu().float().numpy() for tensor in model.state_dict().values()]
    # Thresholds and input sizes are plain attributes, which no state_dict holds.
    attributes = [
        (name, repr(value))
        for module in model.eval().modules()
        for name, value in sorted(vars(module).items())
        if isinstance(value, int | float | str | tuple | list) and name[0] != "_"
        if "cell_anchors" not in name
    ]
    return joblib.hash([repr(model), weights, attributes, settings], "sha1")
