// Small tensors of a list share a launch: its program has a strand of instructions for each.
#pragma once

#include <span>
#include <vector>

#include "core/aten/ops/common.h"

namespace npukit::aten {

// The most elements of a tensor that shares a launch. A larger one repays a launch of its own.
inline int64_t LargestShared(const Tensor& tensor) { return IsOnDiscreteDevice(tensor) ? 1 << 20 : 1 << 13; }

using Positions = std::vector<size_t>;
using Lists = std::vector<std::vector<Tensor>>;

// Whether the first list can be written in any order: it overlaps nothing, except its very self in another list.
bool AreIndependent(const Lists& lists, const Tensor& single);

// The positions of the lists that each launch serves, at most `most` at a time. A position shares a launch only if all
// its tensors are small, dense and laid out alike.
std::vector<Positions> GroupForLaunches(std::span<const at::TensorList> lists, size_t most);

// The part of a kernel that serves one position of the lists.
struct Strand {
  Place At(const Tensor& tensor) const { return shared ? Place{tensor, k.axis(0)} : k.At(tensor); }
  Value Load(const Tensor& tensor) const { return k.Load(At(tensor), inside); }
  void Store(const Tensor& tensor, Value value) const { k.Store(At(tensor), value, inside); }

  Kernel& k;
  bool shared = false;
  Value inside = {};  // A shared launch is as long as its longest tensor.
};

// Over one of the groups. `tensors` is any of the lists.
class StrandKernel : public Kernel {
 public:
  StrandKernel(at::TensorList tensors, const Positions& group, bool reduces);

  Strand StrandOf(const Tensor& tensor);

 private:
  bool is_shared_;
  Value index_;  // Only if the tensors' lengths differ.
};

}  // namespace npukit::aten
