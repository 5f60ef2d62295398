"""Epochs of a whole BIDS study."""
