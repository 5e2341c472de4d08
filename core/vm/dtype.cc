#include "core/vm/dtype.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace npukit::vm {
namespace {

template <class T>
T Read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

uint16_t ToBFloat16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float FromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <class Integer>
int64_t Truncate(double value) {
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  return std::abs(value) < -static_cast<double>(kLeast) ? static_cast<Integer>(value) : kLeast;
}

int64_t ToInteger(Scalar value, DType from, DType to) {
  int64_t whole = value.i;
  if (IsFloat(from)) {
    const double real = AsDouble(from, value);
    whole = to == NPUKIT_INT64 ? Truncate<int64_t>(real) : Truncate<int32_t>(real);
  }
  switch (to) {
    case NPUKIT_UINT8: return static_cast<uint8_t>(whole);
    case NPUKIT_INT8: return static_cast<int8_t>(whole);
    case NPUKIT_INT16: return static_cast<int16_t>(whole);
    case NPUKIT_INT32: return static_cast<int32_t>(whole);
    default: return whole;
  }
}

}  // namespace

Scalar Cast(Scalar value, DType from, DType to) {
  if (to == NPUKIT_BOOL) return {.i = IsFloat(from) ? AsDouble(from, value) != 0 : value.i != 0};
  if (!IsFloat(to)) return {.i = ToInteger(value, from, to)};
  if (to == NPUKIT_FLOAT64) return FloatScalar(to, AsDouble(from, value));
  float single = IsFloat(from) ? static_cast<float>(AsDouble(from, value)) : static_cast<float>(value.i);
  if (to == NPUKIT_FLOAT16) single = static_cast<_Float16>(single);
  if (to == NPUKIT_BFLOAT16) single = FromBFloat16(ToBFloat16(single));
  return FloatScalar(NPUKIT_FLOAT32, single);
}

Scalar ReadElement(DType dtype, const void* address) {
  Scalar value{.i = 0};
  switch (dtype) {
    case NPUKIT_BOOL: return {.i = Read<uint8_t>(address) != 0};
    case NPUKIT_UINT8: return {.i = Read<uint8_t>(address)};
    case NPUKIT_INT8: return {.i = Read<int8_t>(address)};
    case NPUKIT_INT16: return {.i = Read<int16_t>(address)};
    case NPUKIT_INT32: return {.i = Read<int32_t>(address)};
    case NPUKIT_FLOAT16: return FloatScalar(NPUKIT_FLOAT32, Read<_Float16>(address));
    case NPUKIT_BFLOAT16: return FloatScalar(NPUKIT_FLOAT32, FromBFloat16(Read<uint16_t>(address)));
    default: std::memcpy(&value, address, SizeOf(dtype)); return value;
  }
}

void WriteElement(DType dtype, Scalar value, void* address) {
  if (dtype == NPUKIT_FLOAT16) value.i = std::bit_cast<uint16_t>(static_cast<_Float16>(value.f32));
  if (dtype == NPUKIT_BFLOAT16) value.i = ToBFloat16(value.f32);
  std::memcpy(address, &value, SizeOf(dtype));
}

Scalar Identity(npukit_combine combine, DType type) {
  if (combine != NPUKIT_LEAST && combine != NPUKIT_GREATEST) {
    return Cast({.i = combine == NPUKIT_PRODUCT}, NPUKIT_INT64, type);
  }
  const bool greatest = combine == NPUKIT_LEAST;
  if (IsFloat(type)) return FloatScalar(type, greatest ? INFINITY : -INFINITY);
  if (type == NPUKIT_BOOL) return {.i = greatest};
  if (type == NPUKIT_INT32) return {.i = greatest ? INT32_MAX : INT32_MIN};
  return {.i = greatest ? INT64_MAX : INT64_MIN};
}

}  // namespace npukit::vm
