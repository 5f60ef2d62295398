"""The command ``mne-hpc``."""
