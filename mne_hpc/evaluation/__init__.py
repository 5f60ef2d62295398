"""Whether the signals help: held-out scores, controls and tests."""
