"""The package refuses any core or torch but those that it was built with."""

import pytest

from core.tests.support import output_of
from npukit.distributed import _built_with, _core_check

ANOTHER_BUILD = "npukit-distributed was built with another build of npukit-core"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("version.VERSION += '1'", "npukit-distributed needs npukit-core==.*1 is installed"),
        ("version.RUNTIME_DIGEST = 'f00d'", f"{ANOTHER_BUILD} .* digest [0-9a-f]{{16}}, .* has f00d"),
        ("del version.RUNTIME_DIGEST", f"{ANOTHER_BUILD} .* has none"),
    ],
)
def test_another_core_is_refused_before_the_extension_loads(change, message):
    code = f"""
        from _npukit import version
        {change}
        with pytest.warns(UserWarning, match="{message}"):
            import npukit
        with pytest.raises(NotImplementedError, match="which did not load: {message}"):
            torch.distributed.init_process_group("npuccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
        with pytest.raises(ImportError, match="{message}"):
            import npukit.distributed._C
        print("distributed/_C.so" in open("/proc/self/maps").read(), torch.ones(2, device="npu").sum().item())
    """
    assert output_of(code, imports="pytest, torch") == "False 2.0"


def test_a_wheel_for_another_torch_is_refused(monkeypatch):
    monkeypatch.setattr(_built_with, "TORCH_VERSION", "2.0.1")
    with pytest.raises(ImportError, match=r"npukit-distributed is built for torch 2\.0\.1, but .* is installed"):
        _core_check.check()
