// Programs as bytes, which a compiler's cache keeps for another process.
#pragma once

#include <string>
#include <string_view>

#include "core/vm/builder.h"

namespace npukit::vm {

// A checksum, and then the instructions as driver.h lays them out. The checksum also covers the names of the opcodes,
// dtypes and combines in their order, so a version that numbers them differently refuses the bytes.
std::string Serialize(const npukit_program& program);

// Reads what `Serialize` wrote into an empty `out`, which is then safe to print and to verify. Throws
// std::invalid_argument if the bytes are damaged, or come from another instruction set.
void Deserialize(std::string_view bytes, Builder& out);

}  // namespace npukit::vm
