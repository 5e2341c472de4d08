#pragma once

#include "core/vm/builder.h"

namespace npukit::vm {

// Reads what `Print` writes into an empty `out`, which the verifier has yet to see. Throws std::invalid_argument.
void Parse(std::string_view text, Builder& out);

}  // namespace npukit::vm
