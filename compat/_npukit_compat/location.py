"""Where `torch_npu` is, and whose. This imports neither it nor torch."""

from importlib.util import find_spec
from pathlib import Path

# The folder that puts ours on the path.
FOLDER = Path(__file__).with_name("path")
# The wheel npukit-compat has this file, which makes ours importable everywhere. The wheel npukit does not.
TOP_LEVEL_MODULE = Path(__file__).parents[1] / "torch_npu.py"


def importable() -> Path | None:
    """The file that `import torch_npu` runs, if there is one."""
    spec = find_spec("torch_npu")
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin)


def is_ours(file: Path) -> bool:
    """Whether a result of `importable()` is npukit's, and not the original."""
    return "_npukit_compat" in file.parts or file.name == TOP_LEVEL_MODULE.name
