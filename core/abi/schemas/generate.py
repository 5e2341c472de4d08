"""Writes one of the files that come from the table of named kernels."""

import argparse
import os
from pathlib import Path

from core.abi.schemas import cpp_structs, header_text, python_module
from core.abi.schemas.rows import check_versions
from core.abi.schemas.table import KERNELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["cpp", "python", "header"])
    parser.add_argument("path", type=Path, help="under `bazel run`, from the root of the workspace")
    options = parser.parse_args()
    path = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", ""), options.path)
    check_versions(KERNELS)
    if options.kind == "cpp":
        path.write_text(cpp_structs.source(KERNELS))
    elif options.kind == "python":
        path.write_text(python_module.source(KERNELS))
    else:
        path.write_text(header_text.updated(path.read_text(), KERNELS))


if __name__ == "__main__":
    main()
