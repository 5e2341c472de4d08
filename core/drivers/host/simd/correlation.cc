#include "core/drivers/host/simd/correlation.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/correlation.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// AVX-512 has 32 registers, and the others 16.
constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
constexpr int kMostVectors = 4;
constexpr int kContractedRows = kIsWide ? 4 : 2;
constexpr int kContractedTerms = kIsWide ? 6 : 5;

constexpr int VectorsFor(int rows) { return kIsWide || rows <= 2 ? kMostVectors : 2; }

// Does strips of kVectors from `start` on, while they are needed whole. Returns where it stopped.
template <class T, int kRows, int kVectors>
HWY_INLINE int64_t CorrelateStrips(const Correlation& c, int64_t start) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(hn::ScalableTag<T>());
  const auto* weights = static_cast<const T*>(c.weights);
  const int64_t pitch = c.weight_pitch;
  for (; start + (kVectors - 1) * kStep < c.span; start += kVectors * kStep) {
    const T* sources = static_cast<const T*>(c.sources) + start;
    hn::Vec<decltype(d)> sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kVectors; ++n) {
      sums[n / kVectors][n % kVectors] = hn::Set(d, static_cast<const T*>(c.starts)[n / kVectors]);
    }
    for (const Term& term : c.terms) {
      hn::Vec<decltype(d)> values[kVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        values[j] = hn::LoadU(d, sources + term.source + j * kStep);
      }
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
        const auto weight = hn::Set(d, weights[term.weight + i * pitch]);
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::MulAdd(weight, values[j], sums[i][j]);
        }
      }
    }
    T* target = static_cast<T*>(c.sums) + start;
    const int64_t sum_pitch = c.sum_pitch;
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kVectors; ++n) {
      hn::StoreU(sums[n / kVectors][n % kVectors], d, target + n / kVectors * sum_pitch + n % kVectors * kStep);
    }
  }
  return start;
}

template <class T, int kRows>
void CorrelateRows(const Correlation& c) {
  int64_t done = CorrelateStrips<T, kRows, VectorsFor(kRows)>(c, 0);
  if constexpr (VectorsFor(kRows) > 2) {
    done = CorrelateStrips<T, kRows, 2>(c, done);
  }
  CorrelateStrips<T, kRows, 1>(c, done);
}

template <class T>
constexpr std::array kCorrelations = {CorrelateRows<T, 1>, CorrelateRows<T, 2>, CorrelateRows<T, 3>,
                                      CorrelateRows<T, 4>, CorrelateRows<T, 5>, CorrelateRows<T, 6>};

void Correlate(DType type, const Correlation& c) {
  (type == NPUKIT_FLOAT64 ? kCorrelations<double> : kCorrelations<float>)[c.rows - 1](c);
}

// Does blocks of kTerms from `first` on, while they fit. Returns where it stopped.
template <class T, int kRows, int kTerms>
HWY_INLINE size_t ContractBlocks(const Contraction& c, int64_t row, size_t first) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(hn::ScalableTag<T>());
  const T* factors = static_cast<const T*>(c.factors) + row * c.factor_pitch;
  T* targets = static_cast<T*>(c.sums) + row * c.sum_pitch;
  for (; first + kTerms <= c.terms.size(); first += kTerms) {
    const Term* terms = &c.terms[first];
    hn::Vec<decltype(d)> sums[kRows][kTerms];
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kTerms; ++n) {
      sums[n / kTerms][n % kTerms] = hn::Zero(d);
    }
    for (int64_t at = 0; at < c.span; at += kStep) {
      hn::Vec<decltype(d)> left[kRows];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        left[i] = hn::LoadU(d, factors + i * c.factor_pitch + at);
      }
#pragma GCC unroll 6
      for (int j = 0; j < kTerms; ++j) {
        const auto right = hn::LoadU(d, static_cast<const T*>(c.sources) + terms[j].source + at);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          sums[i][j] = hn::MulAdd(left[i], right, sums[i][j]);
        }
      }
    }
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kTerms; ++n) {
      targets[n / kTerms * c.sum_pitch + terms[n % kTerms].weight] += hn::ReduceSum(d, sums[n / kTerms][n % kTerms]);
    }
  }
  return first;
}

template <class T, int kRows>
void ContractRows(const Contraction& c, int64_t row) {
  size_t done = ContractBlocks<T, kRows, kContractedTerms>(c, row, 0);
  done = ContractBlocks<T, kRows, 3>(c, row, done);
  ContractBlocks<T, kRows, 1>(c, row, done);
}

template <class T>
void ContractAll(const Contraction& c) {
  int64_t row = 0;
  for (; row + kContractedRows <= c.rows; row += kContractedRows) {
    ContractRows<T, kContractedRows>(c, row);
  }
  for (; row < c.rows; ++row) {
    ContractRows<T, 1>(c, row);
  }
}

void Contract(DType type, const Contraction& c) {
  if (type == NPUKIT_FLOAT64) {
    ContractAll<double>(c);
  } else {
    ContractAll<float>(c);
  }
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(Correlate);
HWY_EXPORT(Contract);

void Correlate(DType type, const Correlation& correlation) { HWY_DYNAMIC_DISPATCH(Correlate)(type, correlation); }
void Contract(DType type, const Contraction& contraction) { HWY_DYNAMIC_DISPATCH(Contract)(type, contraction); }
}  // namespace npukit::host
#endif
