"""`pip install` from a Git URL, which has this checkout's last commit, beside the chosen pair's torch."""

import os
import platform
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "RUNFILES_"))}


def run(*command):
    # In a session of its own there is no terminal, so the build's progress goes to pip.
    result = subprocess.run(command, env=ENVIRONMENT, cwd="/", capture_output=True, text=True, start_new_session=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output[-5000:]
    return output


def test_pip_builds_for_the_installed_torch_and_leaves_it_alone(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    before = set(packages.iterdir())

    # With no index, pip could not fetch another torch.
    output = run(tmp_path / "bin/pip", "install", "-v", "--no-index", f"git+{CHECKOUT.as_uri()}")
    assert "Build completed successfully" in output
    (info,) = [path.name for path in set(packages.iterdir()) - before if path.suffix == ".dist-info"]
    torch = metadata.version("torch")
    assert info.startswith("npukit-")
    assert info.endswith(f"+torch{torch.partition('+')[0]}.dist-info")

    facts = run(tmp_path / "bin/npukit", "info")
    assert f"torch     {torch}\nPython    {platform.python_version()}\n" in facts
    assert "Paris" in run(
        tmp_path / "bin/npukit", "demo", "--prompt", "What is the capital of France?", "--tokens", "12"
    )
