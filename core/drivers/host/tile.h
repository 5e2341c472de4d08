// A tile of the iteration space, the values on it, and the steps that compute them.
#pragma once

#include "core/drivers/host/simd/scattered.h"
#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// The directions in which a value varies on a tile, as bits. It is computed and held only along those, so a scalar, a
// bias, or the index of a gathered row costs next to nothing.
enum Form : uint8_t { kSplat = 0, kDown = 1, kAcross = 2, kWhole = 3 };

// Whether a value differs between the lanes of a vector. Those run across a tile, unless it is one column.
constexpr bool RunsAlongLanes(Form value, Form tile) { return (value & (tile == kDown ? kDown : kAcross)) != 0; }

struct Shape {
  Shape(int64_t outer, int64_t inner)
      : outer(outer), inner(inner), count(outer * inner), form(Form(int{outer > 1} | int{inner > 1} << 1)) {}

  // What is held of a value that has this form.
  Shape Part(Form part) const { return {(part & kDown) != 0 ? outer : 1, (part & kAcross) != 0 ? inner : 1}; }
  // Rows this short are not worth a loop each, so a value that varies at all is held whole.
  bool is_narrow() const { return form == kWhole && inner < int64_t{kLanes / 2}; }
  Form FormOf(int64_t row_stride, int64_t column_stride) const {
    const auto own = Form(form & (int{row_stride != 0} | int{column_stride != 0} << 1));
    return own != kSplat && is_narrow() ? kWhole : own;
  }
  // The length of a run of lanes.
  int64_t line() const { return inner > 1 ? inner : outer; }

  int64_t outer;
  int64_t inner;
  size_t count;
  Form form;
};

// Where a register's value is: in the register, or in memory that is read in place. A splat fills a vector, and the
// other forms are dense. A value that is a whole tile may have a gap after each row if it is read exactly, and be
// stored in a narrow dtype if only chains use it.
struct Held {
  const void* data;
  Form form;
  DType dtype = NPUKIT_INT32;  // Any other is narrow.
  int64_t gap = 0;

  Tile tile() const { return form == kSplat ? Tile::Splat(data) : Tile::Dense(data); }
};

enum class Action : uint8_t {
  kLoop,
  kLink,    // A loop that can be part of a chain.
  kDivide,  // A loop whose integer divisor is checked first.
  kConstant,
  kScalar,
  kIndex,
  kLoad,
  kWrite,
  kCheckIndex,
  kAssert,
  kExpand,  // Broadcasts a row's value to its elements.
  kFold,    // Adds a tile to a total.
  kScan,
  kTotal,  // Turns a finished total into a row's value.
};

class Chain;

struct TileStep {
  Action action;
  vm::Instruction instruction;  // Its arguments are registers.
  DType from = NPUKIT_BOOL;     // The type of a loop's arguments, a SELECT's condition aside.
  uint16_t out = NPUKIT_NO_VALUE;
  uint16_t total = 0;
  bool feeds_store = false;      // The next step only stores the result, which may go straight to memory.
  bool must_copy = false;        // A load that a store could overwrite while its value is still needed.
  bool is_masked_later = false;  // A load whose value may be anything where it is disabled.
  bool read_exactly = false;     // No user of the value reads past the end of the tile.
  bool only_chained = false;     // Every user of the value is in a chain.
  bool kept = true;              // A link whose result is needed outside its chain.
  uint8_t members_left = 0;      // In its chain, itself included.
  Loop loop = nullptr;
  Combiners combiners{};         // Of a write to a plain dtype.
  const Chain* chain = nullptr;  // That begins with it.
};

}  // namespace npukit::host
