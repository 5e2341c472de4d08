#include "core/aten/device/saved_random_state.h"

#include <ATen/ScalarOps.h>

#include <map>
#include <mutex>

#include "core/aten/device/graph.h"

namespace npukit::aten {
namespace {

using runtime::RandomSource;
using runtime::RandomState;
using runtime::RandomTag;

// A generator's offset is a multiple of kOffsetsPerOp. One with this bit comes with a source's number for a seed.
constexpr int64_t kReferenceRemainder = 1;

class SourceNumbers {
 public:
  int64_t NumberOf(const std::shared_ptr<const RandomSource>& source) {
    const std::lock_guard lock(mutex_);
    std::erase_if(sources_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& [number, known] : sources_) {
      if (known.lock() == source) {
        return number;
      }
    }
    ++last_number_;
    sources_[last_number_] = source;
    return last_number_;
  }

  // Null once its graphs are gone.
  std::shared_ptr<const RandomSource> Find(int64_t number) {
    const std::lock_guard lock(mutex_);
    const auto found = sources_.find(number);
    return found == sources_.end() ? nullptr : found->second.lock();
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, std::weak_ptr<const RandomSource>> sources_;
  int64_t last_number_ = 0;
};

SourceNumbers& source_numbers = *new SourceNumbers;

SavedRandomState AsTensors(int64_t seed, int64_t offset) {
  return {c10::scalar_to_tensor(seed), c10::scalar_to_tensor(offset)};
}

}  // namespace

SavedRandomState Save(const RandomState& state, c10::DeviceIndex device) {
  if (!state.source) {
    return AsTensors(state.seed, state.offset);
  }
  SavedRandomState saved = AsTensors(source_numbers.NumberOf(state.source), state.offset + kReferenceRemainder);
  if (Capture* capture = Capture::Current(device)) {
    capture->Tag(saved.seed, RandomTag::kSeed, state);
    capture->Tag(saved.offset, RandomTag::kOffset, state);
  }
  return saved;
}

RandomState Restore(const SavedRandomState& saved) {
  const auto seed = saved.seed.item<int64_t>();
  const auto offset = saved.offset.item<int64_t>();
  if ((offset & kReferenceRemainder) == 0) {
    return {seed, offset};
  }
  auto source = source_numbers.Find(seed);
  TORCH_CHECK(source, "The graph that ran this attention's forward pass is gone, and its dropout mask with it. ",
              "Keep the graph until the backward pass.");
  return {0, offset - kReferenceRemainder, std::move(source)};
}

}  // namespace npukit::aten
