// Gives autocast on npu the policies of CUDA, from torch's own lists. Loading this library registers them.
#include <ATen/autocast_mode.h>

namespace at::autocast {
namespace {

Tensor RefuseBinaryCrossEntropy(const Tensor&, const Tensor&, const std::optional<Tensor>&, int64_t) {
  TORCH_CHECK(false,
              "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast: their gradients "
              "overflow a half. Give the input of the sigmoid to binary_cross_entropy_with_logits or "
              "torch.nn.BCEWithLogitsLoss instead.");
}

#define NPUKIT_LOWER(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define NPUKIT_FLOAT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define NPUKIT_FLOAT_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define NPUKIT_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  AT_FORALL_LOWER_PRECISION_FP(NPUKIT_LOWER)
  AT_FORALL_FP32(NPUKIT_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(NPUKIT_FLOAT_RESULT)
  AT_FORALL_PROMOTE(NPUKIT_WIDEST)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  m.impl("binary_cross_entropy", TORCH_FN(RefuseBinaryCrossEntropy));
}

}  // namespace
}  // namespace at::autocast
