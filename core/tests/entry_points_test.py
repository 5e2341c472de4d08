"""What another package can add through entry points. Each test installs one, beside core alone."""

import textwrap

import pytest

from core.tests import command
from core.tests.support import output_of


def install(folder, entry_points, **modules):
    """Writes what pip would for the wheel acme-chip."""
    info = folder / "acme_chip-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme-chip\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(textwrap.dedent(entry_points))
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))


def npukit(folder, *arguments):
    return command.npukit(*arguments, before=f"sys.path.insert(0, '{folder}')")


def test_components_load_by_name_and_then_frontends(tmp_path):
    entry_points = """
        [npukit.frontends]
        api = acme:frontend
        [npukit.components]
        second = acme:second
        first = acme:first
    """
    source = """
        import torch, npukit
        def first(): print("first", torch.npu.is_initialized(), npukit.launch_counts())
        def second(): print("second")
        def frontend(): print("frontend", "npuccl" in torch.distributed.Backend.backend_list)
    """
    install(tmp_path, entry_points, acme=source)
    output = output_of(f"sys.path.insert(0, '{tmp_path}'); import npukit", imports="sys")
    assert output.splitlines() == ["first False {}", "second", "frontend True"]


def test_a_component_that_does_not_load_is_named_and_the_device_works(tmp_path):
    entry_points = """
        [npukit.components]
        amp = released:register
        chip = acme_absent:register
    """
    released = """
        from npukit import _components
        def register(): _components.check_core("amp", ("0.1.0", "0.2.0"))
    """
    install(tmp_path, entry_points, released=released)
    code = f"""
        sys.path.insert(0, '{tmp_path}')
        with pytest.warns(UserWarning, match="acme-chip did not load: No module named 'acme_absent'"):
            import npukit
        with pytest.raises(AttributeError, match="which did not load: npukit-amp needs npukit-core>=0.1.0,<0.2.0, but"):
            torch.npu.amp
        print(torch.ones(2, device="npu").sum().item())
    """
    assert output_of(code, imports="sys, pytest, torch") == "2.0"


def test_a_command_is_listed_and_runs(tmp_path):
    source = """
        "Flash 100% of the firmware."
        def configure(parser): parser.add_argument("--slot")
        def main(options): print("slot", options.slot)
    """
    install(tmp_path, "[npukit.commands]\nflash = acme", acme=source)
    assert "Flash 100% of the firmware." in npukit(tmp_path, "--help").stdout
    assert npukit(tmp_path, "flash", "--slot", 3).stdout == "slot 3\n"


def test_a_broken_command_harms_no_other(tmp_path):
    source = "print('imported'); raise RuntimeError('no chip')"
    install(tmp_path, "[npukit.commands]\nflash = acme\ninfo = acme", acme=source)
    problem = 'The command "flash" (acme) did not load: no chip'
    assert problem in npukit(tmp_path, "--help").stdout
    assert npukit(tmp_path, "flash").stderr == f"npukit: {problem}\n"
    assert npukit(tmp_path, "info").stdout.startswith("npukit ")


@pytest.mark.parametrize("arguments", [[], ["--help"], ["add", "--rounds", 3]])
def test_a_missing_command_names_its_wheel(arguments):
    result = command.npukit("bench", *arguments)
    command.check_refusal(result, 'The command "bench" needs the wheel npukit-bench, which is not installed.')


def test_run_calls_every_hook_though_one_fails(tmp_path):
    entry_points = """
        [npukit.run_hooks]
        broken = acme:absent
        chip = acme:prepare
    """
    install(tmp_path, entry_points, acme="import os\ndef prepare(): os.environ['CHIP'] = os.environ['NPUKIT_DRIVER']")
    result = npukit(tmp_path, "run", "sh", "-c", "echo $CHIP")
    assert result.stdout == "host\n"
    assert result.stderr.startswith('npukit: The run hook "broken" (acme:absent) failed: ')
