#include "distributed/csrc/reduction.h"

#include <algorithm>

namespace npukit::distributed {
namespace {

template <Combine kCombine, class T>
T Apply(T a, T b) {
  if constexpr (kCombine == Combine::kSum || kCombine == Combine::kAverage) return a + b;
  if constexpr (kCombine == Combine::kProduct) return a * b;
  if constexpr (kCombine == Combine::kLeast) return b < a || b != b ? b : a;
  if constexpr (kCombine == Combine::kGreatest) return b > a || b != b ? b : a;
  if constexpr (kCombine == Combine::kAnd) return a & b;
  if constexpr (kCombine == Combine::kOr) return a | b;
  if constexpr (kCombine == Combine::kXor) return a ^ b;
}

template <Combine kCombine, class T, class Wide>
void Reduce(std::byte* out, std::span<const std::byte* const> terms, size_t bytes) {
  constexpr size_t kBlock = 512;
  Wide totals[kBlock];
  for (size_t first = 0, size = bytes / sizeof(T); first < size; first += kBlock) {
    const size_t count = std::min(kBlock, size - first);
    std::copy_n(reinterpret_cast<const T*>(terms[0]) + first, count, totals);
    for (const std::byte* term : terms.subspan(1)) {
      const T* values = reinterpret_cast<const T*>(term) + first;
      for (size_t i = 0; i < count; ++i) totals[i] = Apply<kCombine, Wide>(totals[i], values[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      reinterpret_cast<T*>(out)[first + i] =
          T(kCombine == Combine::kAverage ? totals[i] / Wide(terms.size()) : totals[i]);
    }
  }
}

template <class T, class Wide = T>
Reducer Find(Combine combine) {
  using enum Combine;
  constexpr bool kIsInteger = std::is_integral_v<T>;
  if (combine == kSum) return Reduce<kSum, T, Wide>;
  if (combine == kAverage) return Reduce<kAverage, T, std::conditional_t<kIsInteger, __int128, Wide>>;
  if (combine == kProduct) return Reduce<kProduct, T, Wide>;
  if constexpr (!c10::is_complex<T>::value) {
    if (combine == kLeast) return Reduce<kLeast, T, Wide>;
    if (combine == kGreatest) return Reduce<kGreatest, T, Wide>;
  }
  if constexpr (kIsInteger) {
    return combine == kAnd ? Reduce<kAnd, T, T> : combine == kOr ? Reduce<kOr, T, T> : Reduce<kXor, T, T>;
  }
  return nullptr;
}

}  // namespace

Reducer FindReducer(Combine combine, c10::ScalarType type) {
  using enum Combine;
  using Type = c10::ScalarType;
  switch (type) {
    case Type::Bool:
      if (combine == kAverage) return nullptr;
      return Find<uint8_t>(combine == kSum ? kGreatest : combine == kProduct ? kLeast : combine);
    case Type::Byte: return Find<uint8_t>(combine);
    case Type::Char: return Find<int8_t>(combine);
    case Type::Short: return Find<int16_t>(combine);
    case Type::Int: return Find<int32_t>(combine);
    case Type::Long: return Find<int64_t>(combine);
    case Type::UInt16: return Find<uint16_t>(combine);
    case Type::UInt32: return Find<uint32_t>(combine);
    case Type::UInt64: return Find<uint64_t>(combine);
    case Type::Float8_e4m3fn: return Find<c10::Float8_e4m3fn, float>(combine);
    case Type::Float8_e5m2: return Find<c10::Float8_e5m2, float>(combine);
    case Type::Half: return Find<c10::Half, float>(combine);
    case Type::BFloat16: return Find<c10::BFloat16, float>(combine);
    case Type::Float: return Find<float>(combine);
    case Type::Double: return Find<double>(combine);
    case Type::ComplexFloat: return Find<c10::complex<float>>(combine);
    case Type::ComplexDouble: return Find<c10::complex<double>>(combine);
    default: return nullptr;
  }
}

}  // namespace npukit::distributed
