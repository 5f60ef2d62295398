"""Run the command as ``python -m mne_hpc``."""

from .command.main import main

if __name__ == "__main__":
    raise SystemExit(main())
