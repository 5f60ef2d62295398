"""Match markers by name, however a file or a stream pads them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .identity import label_key
from .marks import without_type


class Spellings:
    """The names of markers, to be looked up however a key is padded."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names) - {""}
        self._full, self._bare = defaultdict(list), defaultdict(list)
        for name in sorted(self.names):
            self._full[plain_spelling(name)].append(name)
            self._bare[plain_spelling(without_type(name))].append(name)

    def find(self, key: Any) -> list[str]:
        """List the names that a key may mean."""
        if same := self._full.get(plain_spelling(key)):
            # Names that differ only in case or in zeros may be different markers.
            return [name for name in same if name.split() == str(key).split()] or same
        bare = plain_spelling(without_type(str(key)))
        typed = without_type(str(key)) != str(key).strip()
        return [
            name
            for wanted in ([bare, f"s{bare}"] if bare.isdigit() else [bare])
            for name in self._bare.get(wanted, [])
            if not (typed and "/" in name)
        ]


def plain_spelling(text: Any) -> str:
    """Leave out what files vary in."""
    return label_key("".join(label_key(text).split())).replace("\\", "/")
