#include "core/runtime/memory/observer.h"

namespace npukit::runtime {

constinit ObserverList<MemoryObserver> memory_observers;

}  // namespace npukit::runtime
