// Element types, and what a single number of each type means.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/abi/driver.h"

namespace npukit::vm {

using DType = npukit_dtype;
using Scalar = npukit_scalar;

struct DTypeInfo {
  std::string_view name;
  int size;
  DType value_type;  // What it is computed in.
};

inline constexpr DTypeInfo kDTypes[NPUKIT_DTYPE_COUNT] = {
    {"bool", 1, NPUKIT_BOOL},       {"uint8", 1, NPUKIT_INT32},      {"int8", 1, NPUKIT_INT32},
    {"int16", 2, NPUKIT_INT32},     {"int32", 4, NPUKIT_INT32},      {"int64", 8, NPUKIT_INT64},
    {"float16", 2, NPUKIT_FLOAT32}, {"bfloat16", 2, NPUKIT_FLOAT32}, {"float32", 4, NPUKIT_FLOAT32},
    {"float64", 8, NPUKIT_FLOAT64},
};

// Sets of dtypes, as in npukit_device_info.
constexpr uint32_t Bit(int dtype) { return 1u << dtype; }
inline constexpr uint32_t kBools = Bit(NPUKIT_BOOL);
inline constexpr uint32_t kIntegers =
    Bit(NPUKIT_UINT8) | Bit(NPUKIT_INT8) | Bit(NPUKIT_INT16) | Bit(NPUKIT_INT32) | Bit(NPUKIT_INT64);
inline constexpr uint32_t kFloats =
    Bit(NPUKIT_FLOAT16) | Bit(NPUKIT_BFLOAT16) | Bit(NPUKIT_FLOAT32) | Bit(NPUKIT_FLOAT64);
inline constexpr uint32_t kSingles = kFloats & ~Bit(NPUKIT_FLOAT64);  // Those that are computed as float32.
inline constexpr uint32_t kNumbers = kIntegers | kFloats;
inline constexpr uint32_t kAllDTypes = kBools | kNumbers;

constexpr int SizeOf(int dtype) { return kDTypes[dtype].size; }
constexpr DType ValueType(int dtype) { return kDTypes[dtype].value_type; }
constexpr bool IsFloat(int dtype) { return Bit(dtype) & kFloats; }

// A scalar of a value type. Its unused bytes are 0, so that programs can be compared as bytes.
inline Scalar FloatScalar(DType type, double value) {
  Scalar scalar{.i = 0};
  if (type == NPUKIT_FLOAT32) {
    scalar.f32 = static_cast<float>(value);
  } else {
    scalar.f64 = value;
  }
  return scalar;
}

inline double AsDouble(DType type, Scalar scalar) {
  return type == NPUKIT_FLOAT32 ? scalar.f32 : type == NPUKIT_FLOAT64 ? scalar.f64 : static_cast<double>(scalar.i);
}

// The CAST instruction: `from` is a value type, and the result has the value type of `to`.
Scalar Cast(Scalar value, DType from, DType to);

Scalar ReadElement(DType dtype, const void* address);
void WriteElement(DType dtype, Scalar value, void* address);

// The result of combining no terms.
Scalar Identity(npukit_combine combine, DType type);

}  // namespace npukit::vm
