"""Progress bars that follow MNE's log level."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def is_verbose() -> bool:
    """Tell whether MNE's log level lets information through."""
    return logging.getLogger("mne").isEnabledFor(logging.INFO)


def progress(
    items: Iterable[Any] | None, label: str, show: bool | None = None, **options: Any
) -> tqdm:
    """Make a tqdm bar, by default hidden unless MNE is verbose."""
    show = is_verbose() if show is None else show
    return tqdm(items, label, disable=not show, mininterval=1, **options)
