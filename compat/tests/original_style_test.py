"""Tests as they are written for the original."""

import numpy as np
import torch
from torch._prims import rng_prims

import npukit
import torch_npu
from torch_npu.contrib.module import FastBatchNorm2d, FastSyncBatchNorm
from torch_npu.testing.common_distributed import skipIfUnsupportMultiNPU
from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor, freeze_rng_state
from torch_npu.testing.decorator import Dtypes, Formats, instantiate_tests
from torch_npu.testing.testcase import TestCase, run_tests


@instantiate_tests
class TestOps(TestCase):
    @Dtypes(np.float32, np.float16)
    def test_autocast(self, dtype, device):
        cpu, npu = create_common_tensor([dtype, 0, (8, 8)], 0, 1, device)
        with torch_npu.npu.amp.autocast():
            product = torch.mm(npu, npu.float())
            self.assertEqual(torch.cat([product, product]).dtype, torch.float16)
        self.assertRtolEqual((cpu.half().float() @ cpu.half().float()).half(), product)

    @Dtypes(np.float32, np.float16)
    @Formats(0, 29)
    def test_compiled_elu(self, dtype, npu_format):
        cpu, npu = create_common_tensor([dtype, npu_format, (256, 4096)], -3, 3)
        results = []
        for x, elu in (
            (cpu, torch.nn.functional.elu),
            (npu, torch.compile(lambda x: torch.nn.functional.elu(x), options={"npu_backend": "dvm"})),
        ):
            y = elu(x.requires_grad_())
            results.append([y, *torch.autograd.grad(y.sum(), x)])
        self.assertRtolEqual(*results)

    @SupportedDevices(["Ascend910B"])
    def test_layer_norm(self):
        for compatible in (True, False):
            torch_npu.npu.use_compatible_impl(is_enable=compatible)
            for dtype, shape in ((np.float32, (64, 10)), (np.float16, (10, 128)), (np.float16, (46, 16))):
                cpu, npu = create_common_tensor([dtype, 0, shape], 1, 100)
                npukit.reset_counts()
                expected = torch.nn.functional.layer_norm(cpu.float(), shape[1:]).numpy().astype(dtype)
                self.assertRtolEqual(expected, torch.nn.functional.layer_norm(npu, shape[1:]).cpu().numpy())
                self.assertEqual("layer_norm.compatible" in npukit.launch_counts(), compatible)

    def test_batch_norm(self):
        cpu, npu = create_common_tensor([np.float32, 0, (4, 3, 5, 5)], -2, 2)
        for norm in (FastBatchNorm2d(3).npu(), FastSyncBatchNorm(3).npu()):
            plain = torch.nn.BatchNorm2d(3)
            self.assertRtolEqual([plain(cpu), plain.running_var], [norm(npu), norm.running_var])
            self.assertEqual(norm.num_batches_tracked, torch.tensor(1, dtype=torch.int32), exact_dtype=True)

    def test_rng_state(self):
        x = torch.ones(10).npu()
        with freeze_rng_state():
            state, first = rng_prims.run_and_save_rng_state(torch.rand_like, x)
        self.assertEqual(first, torch.rand_like(x))
        self.assertEqual(first, rng_prims.run_with_rng_state(state, torch.rand_like, x))
        self.assertNotEqual(first, torch.rand_like(x))

    def test_nested_tensors(self):
        parts = [create_common_tensor([np.float32, 0, (rows, 3)], 0, 1) for rows in (2, 5)]
        for layout in (torch.strided, torch.jagged):
            nested = torch.nested.nested_tensor([npu for _, npu in parts], layout=layout)
            self.assertRtolEqual([cpu for cpu, _ in parts], nested.unbind())


class TestTheHelpers(TestCase):
    def test_what_is_equal(self):
        self.assertEqual(
            {"a": [torch.tensor([1, 2]).npu(), 0.5]}, {"a": (np.array([1.0, 2.000001]), torch.tensor(0.5))}
        )
        self.assertEqual(1, 1.05, 0.1)
        for x, y in [
            (1, 1.1),
            (torch.ones(2), torch.ones(3)),
            ("a", "b"),
            (float("nan"), 1),
            (2**60, 2**60 + 1),
            ([1], [1, 1]),
        ]:
            with self.assertRaisesRegex(AssertionError, "said"):
                self.assertEqual(x, y, "said")

    def test_a_fraction_may_differ(self):
        x = torch.full([100_000], 1000.0)
        self.assertRtolEqual(x, x + 0.05)
        self.assertRtolEqual(x, torch.cat([x[10:], x[:10] * 2]))
        for other in (torch.cat([x[11:], x[:11] * 2]), x.half(), x[1:], x * torch.nan):
            with self.assertRaises(AssertionError):
                self.assertRtolEqual(x, other)

    def test_conditions_and_variants(self):
        for skip in (SupportedDevices(["Ascend310P"]), skipIfUnsupportMultiNPU(2)):
            self.assertTrue(skip(lambda: None).__unittest_skip__)
        self.assertEqual(sum(name.startswith("test_compiled_elu_float") for name in vars(TestOps)), 4)


if __name__ == "__main__":
    run_tests()
