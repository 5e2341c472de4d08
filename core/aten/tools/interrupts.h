#pragma once

namespace npukit::aten {

// Makes the runtime's waits release the GIL, and end at Ctrl-C.
void MakeWaitsInterruptible();

}  // namespace npukit::aten
