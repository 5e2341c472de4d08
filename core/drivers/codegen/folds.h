// The text of reductions and scans. Each takes one pass, in which a lane keeps a few running values for each row.
#pragma once

#include <memory>

#include "core/drivers/codegen/loops.h"
#include "core/drivers/codegen/text.h"

namespace npukit::codegen {

// Its methods write the Nodes of the same names.
class Fold {
 public:
  virtual ~Fold() = default;

  virtual void Begin() = 0;
  virtual void Add(const std::vector<Node>& exchanges) = 0;
  virtual void Join(const std::vector<Node>& exchanges) = 0;
};

// For a Node of kBegin.
std::unique_ptr<Fold> FoldFor(Text& text, const Node& node);

}  // namespace npukit::codegen
