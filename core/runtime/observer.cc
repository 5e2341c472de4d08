#include "core/runtime/observer.h"

namespace npukit::runtime {

std::atomic<uint32_t> taken_seats{0};
std::atomic<Observer*> seats[int(Seat::kCount)];

}  // namespace npukit::runtime
