"""Choose where a network runs."""

import torch


def resolve_device(device: str | torch.device) -> str:
    """Turn ``"auto"`` into CUDA if there is one, or else into the CPU."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return str(device)
