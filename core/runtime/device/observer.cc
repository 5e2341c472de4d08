#include "core/runtime/device/observer.h"

namespace npukit::runtime {

constinit ObserverList<StreamObserver> stream_observers;

}  // namespace npukit::runtime
