import os
from pathlib import Path

# Compiled kernels stay in the checkout, and out of the user's own cache.
os.environ["FLOWLANE_CACHE_DIR"] = str(Path(__file__).parent.parent / "build" / "test-cache")
