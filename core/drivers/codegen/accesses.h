// The text that finds a tile's places in memory, and loads and writes them.
#pragma once

#include "core/drivers/codegen/text.h"

namespace npukit::codegen {

// Defines where the thread's rows are. With elements, it also defines its lane, and which elements the row has.
void LocateRows(Text& text);
// Defines where the lane's tile that begins at `start` is, in the maps that these instructions use.
void LocateElements(Text& text, const std::vector<int>& ids);

// The value of an instruction's map at point `i`, as a long.
std::string Position(const Text& text, const vm::Instruction& instruction);

// Whether one access serves several points. Then LoadPacks defines the value, and otherwise Loaded gives it.
bool LoadsPacks(const Text& text, const vm::Instruction& instruction);
void LoadPacks(Text& text, int id);
std::string Loaded(const Text& text, const vm::Instruction& load);

// A STORE or an ATOMIC, at each point of the tile.
void Write(Text& text, const vm::Instruction& write);

}  // namespace npukit::codegen
