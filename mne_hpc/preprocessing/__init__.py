"""From Epochs and masks to windows."""
