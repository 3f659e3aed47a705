"""Where things that can be made again, such as compiled kernels, are kept between processes."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("FLOWLANE_CACHE_DIR"):
        return Path(chosen)
    # Unlike pathlib's, this doesn't raise for a user without a home.
    home = os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or home, "flowlane")
