// The named kernel for npukit/_varlen.py, which checks the arguments, and has another way if the driver declines.
#include <torch/library.h>

#include "core/aten/launch/named_kernel.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

bool TryPagedAttention(const Tensor& out, const Tensor& log_sum, const Tensor& query, const Tensor& key,
                       const Tensor& value, const Tensor& pages, const Tensor& spans, double scale) {
  static runtime::Name& name = runtime::Intern("_flash_attention_forward");
  const OpScope scope(name);
  CheckOnOneDevice({query, key, value, pages, spans});
  return Translated([&] {
    return TryNamedKernel<kernels::PagedAttention>(
        {.out = out, .logsumexp = log_sum, .query = query, .key = key, .value = value, .pages = pages, .spans = spans},
        {.scale = scale});
  });
}

TORCH_LIBRARY_FRAGMENT(npukit, m) {
  m.def(
      "_try_paged_attention(Tensor(a!) out, Tensor(b!) log_sum, Tensor query, Tensor key, Tensor value, Tensor pages, "
      "Tensor spans, float scale) -> bool",
      torch::dispatch(c10::DispatchKey::PrivateUse1, &TryPagedAttention));
}

}  // namespace
}  // namespace npukit::aten
