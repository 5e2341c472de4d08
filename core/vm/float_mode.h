#pragma once

#include <xmmintrin.h>

namespace npukit::vm {

// While it lives, this thread rounds to nearest and keeps subnormal numbers, whatever torch.set_flush_denormal or a
// library has chosen. Otherwise a result would depend on which thread happened to compute it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : before_(_mm_getcsr()) {
    if (before_ & kModeBits) {
      [[unlikely]] _mm_setcsr(before_ & ~kModeBits);
    }
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (before_ & kModeBits) {
      [[unlikely]] _mm_setcsr(before_);
    }
  }

 private:
  static constexpr unsigned kDenormalsAreZero = 0x40;
  static constexpr unsigned kModeBits = _MM_FLUSH_ZERO_MASK | _MM_ROUND_MASK | kDenormalsAreZero;

  const unsigned before_;
};

}  // namespace npukit::vm
