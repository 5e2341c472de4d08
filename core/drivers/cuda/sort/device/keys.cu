// It follows arguments.h, and the definition of `Bits`, the unsigned integer that is as wide as an element.
using namespace npukit::cuda::sort;

constexpr int kWidth = 8 * sizeof(Bits);

// Orders as the element does. Every NaN has the same key, and so have both zeros.
__device__ inline Bits KeyOf(Bits element, const Order& order) {
  constexpr Bits kSign = Bits(1) << (kWidth - 1);
  Bits key = element;
  if (sizeof(Bits) == 1) {
    key = order.is_bool ? Bits(element != 0) : element;
  } else if (order.infinity != 0) {
    const Bits magnitude = element & (kSign - 1);
    key = element & kSign ? kSign - magnitude : kSign + magnitude;
    key = magnitude > Bits(order.infinity) ? Bits(~0ull) : key;
  }
  return key ^ Bits(order.flip);
}

template <class Element>
__device__ inline Element& At(const Rows& rows, long long row, unsigned column) {
  return static_cast<Element*>(rows.first)[row * rows.row_stride + column * rows.stride];
}
