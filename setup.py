"""Build mne_hpc. The settings are in pyproject.toml."""

from setuptools import setup

setup()
