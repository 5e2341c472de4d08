// The text of reductions and scans.
#pragma once

#include "core/drivers/codegen/loops.h"
#include "core/drivers/codegen/text.h"

namespace npukit::codegen {

// One for each kind of Node with the same name.
void BeginFold(Text& text, int id, bool is_declared);
void Fold(Text& text, int id);
void Join(Text& text, int id, const std::vector<Node>& exchanges);
void Scan(Text& text, int id, const std::vector<Node>& exchanges);

}  // namespace npukit::codegen
