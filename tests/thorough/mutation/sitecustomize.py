"""At the root of a copy, this makes every Python process import that copy, and not the editable install."""

import sys
from pathlib import Path

sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
sys.path.insert(0, str(Path(__file__).parent))
