"""Makes one test into several."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any


def _varying(keyword: str, values: tuple[Any, ...]) -> Callable[[Any], Any]:
    def mark(test: Any) -> Any:
        test.variants = getattr(test, "variants", {}) | {keyword: values}
        return test

    return mark


def Dtypes(*dtypes: Any) -> Callable[[Any], Any]:
    """Marks a test to run once for each of these values of its `dtype` argument. See `instantiate_tests`."""
    return _varying("dtype", dtypes)


def Formats(*formats: Any) -> Callable[[Any], Any]:
    """Marks a test to run once for each of these values of its `npu_format` argument. See `instantiate_tests`."""
    return _varying("npu_format", formats)


def _bound(test: Any, keywords: dict[str, Any]) -> Any:
    @functools.wraps(test)
    def run(self: Any) -> Any:
        return test(self, **keywords)

    del run.__wrapped__  # Or else pytest would look for fixtures with the keywords' names.
    return run


def instantiate_tests(cls: Any = None) -> Any:
    """A class decorator that replaces each test with one for each combination of its `Dtypes` and `Formats`.

    A test that has a `device` argument gets "npu".
    """
    if cls is None:
        return instantiate_tests
    for name, test in [(name, test) for name, test in vars(cls).items() if name.startswith("test") and callable(test)]:
        variants = dict(sorted(getattr(test, "variants", {}).items()))
        device = {"device": "npu"} if "device" in inspect.signature(test).parameters else {}
        delattr(cls, name)
        for values in itertools.product(*variants.values()):
            labels = (getattr(value, "__name__", str(value).removeprefix("torch.")) for value in values)
            setattr(cls, "_".join([name, *labels]), _bound(test, dict(zip(variants, values, strict=True)) | device))
    return cls
