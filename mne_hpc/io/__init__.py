"""From recordings with markers, and from BIDS studies, to Epochs."""
