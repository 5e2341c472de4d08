#include "core/aten/ops/float8.h"

#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

struct Float8Format {
  ScalarType type;
  int mantissa_bits;
  int bias;
  bool has_infinity;
  // Codes.
  int greatest;
  int overflow;
  int nan;

  // Otherwise the code of -0 is NaN.
  bool has_negative_zero() const { return nan != 0x80; }
};

// Releases of torch differ in whether a format saturates, so its own conversions give the codes.
template <class T>
Float8Format Float8FormatOf() {
  using Limits = std::numeric_limits<T>;
  return {.type = c10::CppTypeToScalarType<T>::value,
          .mantissa_bits = Limits::digits - 1,
          .bias = 1 - std::ilogb(float(Limits::min())),
          .has_infinity = std::isinf(float(T(INFINITY))),
          .greatest = Limits::max().x,
          .overflow = T(INFINITY).x,
          .nan = T(NAN).x};
}

const Float8Format* FindFloat8(const Tensor& tensor) {
  static const Float8Format formats[] = {Float8FormatOf<c10::Float8_e4m3fn>(), Float8FormatOf<c10::Float8_e5m2>(),
                                         Float8FormatOf<c10::Float8_e4m3fnuz>(),
                                         Float8FormatOf<c10::Float8_e5m2fnuz>()};
  const auto* found = std::ranges::find(formats, tensor.scalar_type(), &Float8Format::type);
  return found == std::end(formats) ? nullptr : found;
}

Value FromFloat8(const Float8Format& format, Value byte) {
  const int mantissa_bits = format.mantissa_bits;
  const Value code = byte & 0x7F;
  const Value subnormal = cast(code, NPUKIT_FLOAT32) * std::ldexp(1.0, 1 - format.bias - mantissa_bits);
  const Value normal = byte.builder->Bitcast((code << (23 - mantissa_bits)) + ((127 - format.bias) << 23));
  Value magnitude = where(code < (1 << mantissa_bits), subnormal, normal);
  magnitude = where(format.has_negative_zero() ? code > format.greatest : byte == format.nan, NAN, magnitude);
  if (format.has_infinity) {
    magnitude = where(code == format.overflow, INFINITY, magnitude);
  }
  return where(byte > 0x7F, -magnitude, magnitude);
}

Value ToFloat8(const Float8Format& format, Value x) {
  const int dropped = 23 - format.mantissa_bits;
  const Value bits = x.builder->Bitcast(x);
  const Value magnitude = bits & INT32_MAX;
  const Value rebiased = magnitude - ((127 - format.bias) << 23);
  const Value half_to_even = ((magnitude >> dropped) & 1) + ((1 << (dropped - 1)) - 1);
  const Value normal = (rebiased + half_to_even) >> dropped;
  const Value steps = abs(x) * std::ldexp(1.0, format.bias - 1 + format.mantissa_bits);
  const Value subnormal = cast(vm::Apply(NPUKIT_OP_ROUND, steps), NPUKIT_INT32);
  Value code = where(rebiased < (1 << 23), subnormal, normal);
  code = where(code > format.greatest, format.overflow, code);
  constexpr int kInfinityBits = 0x7F800000;
  code = where(magnitude > kInfinityBits, format.nan, code);
  const Value has_sign = format.has_negative_zero() ? bits < 0 : (bits < 0) & (code != 0);
  return where(has_sign, code | 0x80, code);
}

}  // namespace

bool IsFloat8Conversion(const Tensor& target, const Tensor& source) {
  const bool is_plain = target.dtype() != source.dtype() && target.is_neg() == source.is_neg();
  return is_plain && (FindFloat8(target) || FindFloat8(source));
}

void ConvertFloat8(const Tensor& target, const Tensor& source) {
  const auto stored = [](const Tensor& tensor) {
    return FindFloat8(tensor) ? Restrided(tensor, tensor.sizes(), tensor.strides(), at::kByte) : tensor;
  };
  const Float8Format* from = FindFloat8(source);
  const Float8Format* to = FindFloat8(target);
  Kernel k(target);
  const Value loaded = k.Load(stored(source));
  const Value x = from ? FromFloat8(*from, loaded) : cast(loaded, NPUKIT_FLOAT32);
  k.Store(stored(target), to ? ToFloat8(*to, x) : x);
  k.Launch();
}

}  // namespace npukit::aten
