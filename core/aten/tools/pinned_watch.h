#pragma once

namespace npukit::aten {

// From now on, the race detector sees what CPU ops do to pinned memory. Call it once, before other threads run ops.
void WatchPinnedMemory();

}  // namespace npukit::aten
