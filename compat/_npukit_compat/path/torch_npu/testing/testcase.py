"""`TestCase`, with comparisons that reach across devices."""

import random
import unittest
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import expecttest
import numpy as np
import torch

SEED = 1234
HALVES = (torch.float16, torch.bfloat16)
NUMERIC = (torch.Tensor, np.ndarray, np.generic, Number)


def run_tests() -> None:
    """Runs the tests of the main module, with `unittest.main`."""
    unittest.main()


def _on_cpu(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return torch.from_numpy(np.array(value))


def _gaps(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """0 where they are equal or both NaN, and infinite where only one is NaN."""
    wide = torch.complex128 if x.is_complex() or y.is_complex() else torch.float64
    alike = (x == y) | (x.isnan() & y.isnan())
    gaps = (x.to(wide) - y.to(wide)).abs().nan_to_num(torch.inf, torch.inf)
    # Unequal integers may round to the same double.
    return torch.where(
        alike, 0, gaps if x.is_floating_point() or x.is_complex() else gaps.clamp(min=float(not y.is_floating_point()))
    )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


class TestCase(expecttest.TestCase):
    """A test case whose assertions compare tensors on any device, NumPy arrays and numbers with one another.

    `precision` is the default absolute tolerance of `assertEqual`, and `exact_dtype` makes it compare dtypes too.
    """

    precision = 1e-5
    exact_dtype = False

    @classmethod
    def setUpClass(cls) -> None:
        """Makes device 0 current."""
        torch.get_device_module("npu").set_device(0)

    def setUp(self) -> None:
        """Seeds the generators of torch, Python and NumPy with a fixed seed."""
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(SEED)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: Any = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Fails unless `x` and `y` are equal within the absolute tolerance `prec`, inside sequences and dicts too.

        NaN equals NaN, and equal infinities are equal whatever `allow_inf` says.
        """
        if isinstance(prec, str):
            prec, message = None, prec
        if isinstance(x, Mapping) and isinstance(y, Mapping):
            super().assertEqual(set(x), set(y), message)
            x, y = list(x.values()), [y[key] for key in x]
        if _is_sequence(x) and _is_sequence(y):
            super().assertEqual(len(x), len(y), message)
            for pair in zip(x, y, strict=True):
                self.assertEqual(*pair, prec=prec, message=message, exact_dtype=exact_dtype)
            return
        if not (
            any(isinstance(v, NUMERIC) for v in (x, y))
            and all(isinstance(v, NUMERIC) or _is_sequence(v) for v in (x, y))
        ):
            super().assertEqual(x, y, message)
            return
        a, b = _on_cpu(x), _on_cpu(y)
        if (self.exact_dtype if exact_dtype is None else exact_dtype) and all(
            isinstance(v, torch.Tensor) for v in (x, y)
        ):
            super().assertEqual(a.dtype, b.dtype, message)
        if isinstance(x, Number) or isinstance(y, Number):
            a, b = a.squeeze(), b.squeeze()
        super().assertEqual(a.shape, b.shape, message)
        self.assertLessEqual(
            _gaps(a, b).max().item() if a.numel() else 0, self.precision if prec is None else prec, message
        )

    def assertNotEqual(self, x: Any, y: Any, prec: Any = None, message: str = "") -> None:
        """Fails if `assertEqual` would pass."""
        with self.assertRaises(AssertionError, msg=prec if isinstance(prec, str) else message or "they are equal"):
            self.assertEqual(x, y, prec)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Asserts that at most the fraction `prec` of the elements differs by more than `prec`.

        The check passes if that holds for either the absolute or the relative differences. `prec16` replaces `prec` for
        float16 and bfloat16. Shapes and dtypes must match, but `auto_trans_dtype` first casts `x` to the dtype of `y`.
        """
        if _is_sequence(x) and _is_sequence(y):
            super().assertEqual(len(x), len(y), message)
            for ours, theirs in zip(x, y, strict=True):
                self.assertRtolEqual(ours, theirs, prec, prec16, auto_trans_dtype, message)
            return
        a, b = _on_cpu(x), _on_cpu(y)
        a = a.to(b.dtype) if auto_trans_dtype else a
        super().assertEqual((a.shape, a.dtype), (b.shape, b.dtype), message)
        limit, gaps = prec16 if a.dtype in HALVES else prec, _gaps(a, b)
        sizes = torch.maximum(*(_gaps(v, torch.zeros_like(v)) for v in (a, b)))
        wrong = min(int((gaps > limit).sum()), int(((gaps > limit * sizes) | gaps.isinf()).sum()))
        if wrong > limit * a.numel():
            self.fail(message or f"{wrong} of {a.numel()} elements differ by more than {limit}, up to {gaps.max()}")
