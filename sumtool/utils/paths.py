"""Short names for paths, for output that may be shared."""

from collections.abc import Collection
from pathlib import PurePath


def get_unique_suffix(path: PurePath, paths: Collection[PurePath]) -> str:
    """Return the fewest trailing components of `path` that tell it from the others in `paths`."""
    others = [other for other in paths if other != path]
    for depth in range(1, len(path.parts)):
        if all(other.parts[-depth:] != path.parts[-depth:] for other in others):
            return "/".join(path.parts[-depth:])
    return path.as_posix()
