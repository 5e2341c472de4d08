// The ops on quantised weights that npukit/_quantization builds on. It also has their definitions for the CPU.
#include <torch/library.h>

#include "core/aten/launch/entries.h"
#include "core/aten/ops/common.h"
#include "core/aten/ops/quantized_weight.h"

namespace npukit::aten {
namespace {

void CheckSingleOrHalf(const char* name, ScalarType type) {
  TORCH_CHECK_TYPE(type == at::kFloat || type == at::kHalf || type == at::kBFloat16, "A quantised layer's ", name,
                   " must be float32, float16 or bfloat16, but got ", type);
}

// What both ops are told of a weight.
struct WeightArguments {
  QuantizedWeight Checked(int64_t depth) const {
    TORCH_CHECK_VALUE(bits == 4 || bits == 8, "A quantised weight must have 4 or 8 bits, but got ", bits);
    TORCH_CHECK_VALUE(depth > 0 && group_size > 0,
                      "A quantised weight needs columns and a positive group size, but got ", depth, " and ",
                      group_size);
    TORCH_CHECK_VALUE(group_size >= depth || group_size * bits % 8 == 0, "Groups of ", group_size,
                      " codes of 4 bits cannot be packed in bytes: the group size must be even");
    TORCH_CHECK_VALUE(codes.dim() == 2 && codes.size(1) * codes.element_size() == (depth * bits + 7) / 8,
                      "A weight of sizes ", codes.sizes(), " and dtype ", codes.scalar_type(),
                      " does not hold rows of ", depth, " codes of ", bits, " bits");
    const Tensor dense = codes.element_size() == 1 ? codes : codes.contiguous();
    const int64_t size = dense.element_size();
    const int64_t groups = (depth - 1) / group_size + 1;
    if (IsGiven(table)) {
      CheckSingleOrHalf("table", table->scalar_type());
      TORCH_CHECK_VALUE(table->dim() == 1 && table->size(0) == 1 << bits, "Codes of ", bits, " bits need a table of ",
                        1 << bits, " values, but got sizes ", table->sizes());
    }
    return {.codes = Restrided(dense, {dense.size(0), dense.size(1) * size},
                               {dense.stride(0) * size, size == 1 ? dense.stride(1) : 1}, at::kByte),
            .scales = ByGroup("scales", scales, groups),
            .zero_points = IsGiven(zero_points) ? ByGroup("zero points", *zero_points, groups, at::kChar) : Tensor(),
            .offsets = IsGiven(offsets) ? ByGroup("offsets", *offsets, groups) : Tensor(),
            .table = table.value_or(Tensor()),
            .depth = depth,
            .group_size = std::min(group_size, depth),
            .bits = bits,
            .high_first = high_first};
  }

  // With a row for each of the weight's. A dimension of size 1 is broadcast.
  Tensor ByGroup(const char* name, const Tensor& terms, int64_t groups, ScalarType also = at::kFloat) const {
    if (terms.scalar_type() != also) {
      CheckSingleOrHalf(name, terms.scalar_type());
    }
    const int64_t sizes[] = {codes.size(0), groups};
    int64_t strides[] = {0, 0};
    for (const int d : {0, 1}) {
      const int given = groups_first ? 1 - d : d;
      TORCH_CHECK_VALUE(terms.dim() == 2 && (terms.size(given) == sizes[d] || terms.size(given) == 1), "A weight with ",
                        sizes[0], " outputs and ", groups, " groups of ", group_size, " cannot have ", name,
                        " of sizes ", terms.sizes());
      strides[d] = terms.size(given) == 1 ? 0 : terms.stride(given);
    }
    return Restrided(terms, sizes, strides);
  }

  const Tensor& codes;
  const Tensor& scales;
  int64_t bits;
  int64_t group_size;
  const OptionalTensor& zero_points;
  const OptionalTensor& offsets;
  const OptionalTensor& table;
  bool high_first;
  bool groups_first;
};

Tensor QuantizedLinear(const Tensor& x, const OptionalTensor& bias, const Tensor& codes, const Tensor& scales,
                       int64_t bits, int64_t group_size, const OptionalTensor& zero_points,
                       const OptionalTensor& offsets, const OptionalTensor& table, bool high_first,
                       bool groups_first) try {
  static runtime::Name& name = runtime::Intern("_quantized_linear");
  const OpScope scope(name);
  CheckOnOneDevice({x, bias, codes, scales, zero_points, offsets, table});
  CheckSingleOrHalf("input", x.scalar_type());
  TORCH_CHECK_VALUE(x.dim() > 0, "A quantised layer's input needs a dimension");
  const WeightArguments given = {codes,   scales, bits,       group_size,  zero_points,
                                 offsets, table,  high_first, groups_first};
  const QuantizedWeight weight = given.Checked(x.size(-1));
  if (IsGiven(bias)) {
    CheckSingleOrHalf("bias", bias->scalar_type());
    TORCH_CHECK_VALUE(bias->dim() == 1 && bias->size(0) == codes.size(0), "A weight with ", codes.size(0),
                      " outputs cannot have a bias of sizes ", bias->sizes());
  }
  at::DimVector sizes(x.sizes());
  sizes.back() = codes.size(0);
  Tensor out = NewTensor(sizes, x.options());
  if (out.numel() > 0) {
    weight.Linear(AsRows(out), AsRows(x), bias.value_or(Tensor()));
  }
  return out;
} catch (...) {
  return Recover<Tensor>(
      "npukit::_quantized_linear", "",
      {x, bias, codes, scales, bits, group_size, zero_points, offsets, table, high_first, groups_first});
}

Tensor Dequantized(int64_t depth, ScalarType type, const Tensor& codes, const Tensor& scales, int64_t bits,
                   int64_t group_size, const OptionalTensor& zero_points, const OptionalTensor& offsets,
                   const OptionalTensor& table, bool high_first, bool groups_first) try {
  static runtime::Name& name = runtime::Intern("_dequantize");
  const OpScope scope(name);
  CheckOnOneDevice({codes, scales, zero_points, offsets, table});
  CheckSingleOrHalf("dtype", type);
  const WeightArguments given = {codes,   scales, bits,       group_size,  zero_points,
                                 offsets, table,  high_first, groups_first};
  const QuantizedWeight weight = given.Checked(depth);
  Tensor out = NewTensor({codes.size(0), depth}, codes.options().dtype(type));
  weight.Dequantize(out, 0);
  return out;
} catch (...) {
  return Recover<Tensor>(
      "npukit::_dequantize", "",
      {depth, type, codes, scales, bits, group_size, zero_points, offsets, table, high_first, groups_first});
}

TORCH_LIBRARY_FRAGMENT(npukit, m) {
  const std::string weight =
      "Tensor codes, Tensor scales, int bits, int group_size, Tensor? zero_points=None, Tensor? offsets=None, "
      "Tensor? table=None, bool high_first=False, bool groups_first=False) -> Tensor";
  m.def(("_quantized_linear(Tensor x, Tensor? bias, " + weight).c_str(),
        torch::dispatch(c10::DispatchKey::PrivateUse1, &QuantizedLinear));
  m.def(("_dequantize(int depth, ScalarType dtype, " + weight).c_str(),
        torch::dispatch(c10::DispatchKey::PrivateUse1, &Dequantized));
}

}  // namespace
}  // namespace npukit::aten
