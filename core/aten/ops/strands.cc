#include "core/aten/ops/strands.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <utility>

namespace npukit::aten {
namespace {

bool CanShare(std::span<const at::TensorList> lists, size_t position) {
  const Tensor& tensor = lists[0][position];
  const auto is_alike = [&](at::TensorList list) {
    return list[position].sizes() == tensor.sizes() && list[position].strides() == tensor.strides();
  };
  return tensor.numel() > 0 && tensor.numel() <= LargestShared(tensor) && tensor.is_non_overlapping_and_dense() &&
         std::ranges::all_of(lists, is_alike);
}

at::DimVector SpaceOfGroup(at::TensorList tensors, const Positions& group) {
  if (group.size() == 1) {
    return at::DimVector(tensors[group[0]].sizes());
  }
  int64_t longest = 0;
  for (const size_t position : group) {
    longest = std::max(longest, tensors[position].numel());
  }
  return {longest};
}

}  // namespace

bool AreIndependent(const Lists& lists, const Tensor& single) {
  struct Span {
    const char* begin;
    const char* end;
    bool written;
  };
  std::vector<Span> spans;
  const auto add = [&](const Tensor& tensor, bool written) {
    const auto* begin = static_cast<const char*>(tensor.const_data_ptr());
    if (tensor.numel() > 0) {
      spans.push_back({begin, begin + ExtentOf(tensor), written});
    }
  };
  if (single.defined()) {
    add(single, false);
  }
  for (size_t i = 0; i < lists[0].size(); ++i) {
    if (at::has_internal_overlap(lists[0][i]) == at::MemOverlap::Yes) {
      return false;
    }
    add(lists[0][i], true);
    for (const auto& list : std::span(lists).subspan(1)) {
      if (!list[i].is_same(lists[0][i])) {
        add(list[i], false);
      }
    }
  }
  std::ranges::sort(spans, {}, &Span::begin);
  const char* reach = nullptr;
  const char* written_reach = nullptr;
  for (const Span& span : spans) {
    if (span.begin < (span.written ? reach : written_reach)) {
      return false;
    }
    reach = std::max(reach, span.end);
    if (span.written) {
      written_reach = std::max(written_reach, span.end);
    }
  }
  return true;
}

std::vector<Positions> GroupForLaunches(std::span<const at::TensorList> lists, size_t most) {
  const at::TensorList tensors = lists[0];
  std::vector<Positions> groups;
  Positions waiting;
  for (size_t position = 0; position < tensors.size(); ++position) {
    const bool is_on_their_device = waiting.empty() || tensors[position].device() == tensors[waiting[0]].device();
    if (!is_on_their_device || !CanShare(lists, position)) {
      groups.push_back({position});
      continue;
    }
    waiting.push_back(position);
    if (waiting.size() == most) {
      groups.push_back(std::exchange(waiting, {}));
    }
  }
  if (!waiting.empty()) {
    groups.push_back(std::move(waiting));
  }
  return groups;
}

StrandKernel::StrandKernel(at::TensorList tensors, const Positions& group, bool reduces)
    : Kernel(tensors[group[0]], SpaceOfGroup(tensors, group), reduces ? ~Dims{0} : 0), is_shared_(group.size() > 1) {
  const auto differs = [&](size_t position) { return tensors[position].numel() != tensors[group[0]].numel(); };
  if (std::ranges::any_of(group, differs)) {
    index_ = Index(axis(0), NPUKIT_INT32);
  }
}

Strand StrandKernel::StrandOf(const Tensor& tensor) {
  if (!index_) {
    return {*this, is_shared_};
  }
  return {*this, is_shared_, index_ < Argument({.i = tensor.numel()}, NPUKIT_INT32)};
}

}  // namespace npukit::aten
