#include "core/drivers/host/simd/scattered.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/scattered.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

// Rows lie anywhere, so the CPU cannot guess the next. Their first lines are asked for this many rows ahead.
constexpr size_t kRowsAhead = 8;
constexpr size_t kBytesAhead = 512;

HWY_INLINE void Fetch(const void* start, size_t size) {
  for (size_t i = 0; i < std::min(size, kBytesAhead); i += Lookahead::kLine) {
    __builtin_prefetch(static_cast<const std::byte*>(start) + i);
  }
}

HWY_INLINE void FetchRow(const uint64_t* addresses, size_t row, size_t rows, size_t size) {
  if (row < rows && addresses[row] != 0) {
    Fetch(reinterpret_cast<const void*>(addresses[row]), size);
  }
}

template <class Visit>
HWY_INLINE void ForEachRow(const uint64_t* addresses, size_t rows, size_t size, const Visit& visit) {
  for (size_t row = 1; row < kRowsAhead; ++row) {
    FetchRow(addresses, row, rows, size);
  }
  for (size_t row = 0; row < rows; ++row) {
    FetchRow(addresses, row + kRowsAhead, rows, size);
    visit(reinterpret_cast<uint8_t*>(addresses[row]), row * size);
  }
}

bool AllBetween(const int64_t* indices, size_t count, int64_t least, int64_t end) {
  const hn::ScalableTag<int64_t> d;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto index = hn::LoadU(d, indices + i);
    const auto inside = hn::AndNot(hn::Lt(index, hn::Set(d, least)), hn::Lt(index, hn::Set(d, end)));
    if (!hn::AllTrue(d, inside) && !hn::AllFalse(d, hn::AndNot(inside, hn::FirstN(d, count - i)))) {
      return false;
    }
  }
  return true;
}

bool FindAddresses(uint64_t* out, const Accesses& accesses, uint64_t base, size_t size, uint64_t nowhere) {
  const hn::ScalableTag<uint64_t> d;
  const hn::Rebind<uint32_t, decltype(d)> bools;
  const auto [mapped, offsets, enabled, count, limit] = accesses;
  const int shift = std::countr_zero(size);
  bool is_inside = true;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto position = hn::Add(Get(d, mapped, i), Get(d, offsets, i));
    const auto wanted = hn::Ne(hn::PromoteTo(d, Get(bools, enabled, i)), hn::Zero(d));
    const auto inside = hn::Lt(position, hn::Set(d, limit));
    const auto outside = hn::AndNot(inside, wanted);
    if (HWY_UNLIKELY(!hn::AllFalse(d, outside))) {
      is_inside &= hn::AllFalse(d, hn::And(outside, hn::FirstN(d, count - i)));
    }
    const auto address = hn::Add(hn::ShiftLeftSame(position, shift), hn::Set(d, base));
    hn::StoreU(hn::IfThenElse(hn::And(wanted, inside), address, hn::Set(d, nowhere)), d, out + i);
  }
  return is_inside;
}

// A vector of columns at a time. Neighbours mostly lie close together, and are then picked from two loaded vectors.
bool GatherColumns(void* out, const Matrix& source, const int64_t* positions, int64_t limit) {
  const hn::ScalableTag<int32_t> d;
  constexpr int64_t kStep = hn::MaxLanes(hn::ScalableTag<int32_t>());
  const int64_t rows = source.rows;
  const int64_t columns = source.columns;
  const int64_t row_stride = source.row_stride;
  const int64_t room = limit - (rows - 1) * row_stride;
  for (int64_t column = 0; column < columns; column += kStep) {
    const int64_t lanes = std::min(kStep, columns - column);
    uint64_t least = UINT64_MAX;
    int64_t greatest = 0;
    for (int64_t i = 0; i < lanes; ++i) {
      least = std::min<uint64_t>(least, positions[column + i]);
      greatest = std::max(greatest, positions[column + i]);
    }
    const auto first = int64_t(std::min<uint64_t>(least, greatest));
    if (greatest >= room || greatest - first > INT32_MAX) {
      return false;
    }
    HWY_ALIGN int32_t distances[kStep];
    for (int64_t i = 0; i < kStep; ++i) {
      distances[i] = i < lanes && positions[column + i] >= 0 ? int32_t(positions[column + i] - first) : -1;
    }
    const auto enabled = hn::Gt(hn::Load(d, distances), hn::Set(d, -1));
    const auto indices = hn::IfThenElseZero(enabled, hn::Load(d, distances));
    const auto for_each_row = [&](const auto& read) HWY_ATTR __attribute__((always_inline)) {
      const int32_t* from = reinterpret_cast<const int32_t*>(source.data) + first;
      int32_t* to = static_cast<int32_t*>(out) + column;
      for (int64_t row = 0; row < rows; ++row) {
        const auto values = hn::IfThenElseZero(enabled, read(from + row * row_stride));
        StoreSome(values, d, to + row * columns, lanes);
      }
    };
    if (greatest - first < 2 * kStep && first + 2 * kStep <= room) {
      const auto picks = hn::IndicesFromVec(d, indices);
      for_each_row([&](const int32_t* from) HWY_ATTR {
        return hn::TwoTablesLookupLanes(d, hn::LoadU(d, from), hn::LoadU(d, from + kStep), picks);
      });
    } else {
      for_each_row([&](const int32_t* from) HWY_ATTR { return hn::GatherIndex(d, from, indices); });
    }
  }
  return true;
}

void GatherRows(void* out, const uint64_t* addresses, size_t rows, size_t size) {
  ForEachRow(addresses, rows, size, [&](const uint8_t* row, size_t at) HWY_ATTR {
    if (row != nullptr) {
      CopyRow(static_cast<uint8_t*>(out) + at, row, size);
    } else {
      std::memset(static_cast<uint8_t*>(out) + at, 0, size);
    }
  });
}

void ScatterRows(const uint64_t* addresses, const void* values, size_t rows, size_t size) {
  ForEachRow(addresses, rows, size, [&](uint8_t* row, size_t at) HWY_ATTR {
    if (row != nullptr) {
      CopyRow(row, static_cast<const uint8_t*>(values) + at, size);
    }
  });
}

template <class T, class Op>
HWY_INLINE void CombineRow(T* target, const T* terms, size_t count) {
  const hn::ScalableTag<T> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    hn::StoreU(Op::Apply(d, hn::LoadU(d, target + i), hn::LoadU(d, terms + i)), d, target + i);
  }
  for (; i < count; ++i) {
    target[i] = Combine<Op>(target[i], terms[i]);
  }
}

// Another thread may own the elements that are disabled.
template <class T, class Op>
HWY_INLINE void CombineMaskedRow(T* target, const T* terms, const int32_t* enabled, size_t count) {
  size_t begin = 0;
  size_t end = count;
  while (begin < end && enabled[begin] == 0) {
    ++begin;
  }
  while (begin < end && enabled[end - 1] == 0) {
    --end;
  }
  // Most masks cut only the ends off a row.
  if (begin == end || std::memcmp(enabled + begin, enabled + begin + 1, (end - begin - 1) * sizeof *enabled) == 0) {
    CombineRow<T, Op>(target + begin, terms + begin, end - begin);
    return;
  }
  T nowhere = 0;
  for (size_t i = begin; i < end; ++i) {
    T* place = enabled[i] != 0 ? target + i : &nowhere;
    *place = Combine<Op>(*place, terms[i]);
  }
}

template <class T, class Op>
void CombineRows(const uint64_t* addresses, const RowTerms& terms) {
  const auto [values, rows, columns, pitch, enabled] = terms;
  const size_t size = columns * sizeof(T);
  for (size_t row = 1; row < kRowsAhead; ++row) {
    FetchRow(addresses, row, rows, size);
  }
  for (size_t row = 0; row < rows; ++row) {
    const T* source = static_cast<const T*>(values) + int64_t(row) * pitch;
    FetchRow(addresses, row + kRowsAhead, rows, size);
    if (pitch != int64_t(columns)) {
      Fetch(source + int64_t{kRowsAhead} * pitch, size);
    }
    T* target = reinterpret_cast<T*>(addresses[row]);
    if (enabled != nullptr) {
      CombineMaskedRow<T, Op>(target, source, enabled + row * columns, columns);
    } else if (target != nullptr) {
      CombineRow<T, Op>(target, source, columns);
    }
  }
}

template <class T, class Op>
void CombineEach(const uint64_t* addresses, const void* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    T* target = reinterpret_cast<T*>(addresses[i]);
    *target = Combine<Op>(*target, static_cast<const T*>(values)[i]);
  }
}

template <class T, class Op>
constexpr Combiners kCombiners = {CombineRows<T, Op>, CombineEach<T, Op>};

Combiners FindCombiners(npukit_combine combine, DType type) {
  return ForCombine(combine, type, []<class T, class Op>(T, Op) { return kCombiners<T, Op>; });
}

struct SecondOp {
  template <class D, class V>
  static HWY_INLINE V Apply(D /*d*/, V /*old*/, V term) {
    return term;
  }
};

Combiners FindOverwriters(size_t size) {
  return size == 8 ? kCombiners<uint64_t, SecondOp> : kCombiners<uint32_t, SecondOp>;
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(AllBetween);
HWY_EXPORT(FindAddresses);
HWY_EXPORT(GatherColumns);
HWY_EXPORT(GatherRows);
HWY_EXPORT(ScatterRows);
HWY_EXPORT(FindCombiners);
HWY_EXPORT(FindOverwriters);

bool AllBetween(const int64_t* indices, size_t count, int64_t least, int64_t end) {
  return HWY_DYNAMIC_DISPATCH(AllBetween)(indices, count, least, end);
}

bool FindAddresses(uint64_t* out, const Accesses& accesses, uint64_t base, size_t size, uint64_t nowhere) {
  return HWY_DYNAMIC_DISPATCH(FindAddresses)(out, accesses, base, size, nowhere);
}

bool GatherColumns(void* out, const Matrix& source, const int64_t* positions, int64_t limit) {
  return HWY_DYNAMIC_DISPATCH(GatherColumns)(out, source, positions, limit);
}

void GatherRows(void* out, const uint64_t* addresses, size_t rows, size_t size) {
  HWY_DYNAMIC_DISPATCH(GatherRows)(out, addresses, rows, size);
}

void ScatterRows(const uint64_t* addresses, const void* values, size_t rows, size_t size) {
  HWY_DYNAMIC_DISPATCH(ScatterRows)(addresses, values, rows, size);
}

Combiners FindCombiners(npukit_combine combine, DType type) {
  return HWY_DYNAMIC_DISPATCH(FindCombiners)(combine, type);
}

Combiners FindOverwriters(size_t size) { return HWY_DYNAMIC_DISPATCH(FindOverwriters)(size); }
}  // namespace npukit::host
#endif
