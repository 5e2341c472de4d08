// Something for each byte of a range of memory, kept in runs of equal bytes.
#pragma once

#include <cstdint>
#include <map>

namespace npukit::runtime {

template <class State>
class Shadow {
 public:
  // Calls `visit` on the state of each run from `begin` to `end`, which it may change.
  template <class Visit>
  void ForEach(uint64_t begin, uint64_t end, const Visit& visit) {
    const auto last = Cut(end);
    for (auto run = Cut(begin); run != last; ++run) {
      visit(run->second);
    }
  }

  void Set(uint64_t begin, uint64_t end, State state) {
    const auto last = Cut(end);
    runs_.erase(Cut(begin), last);
    runs_.insert_or_assign(begin, std::move(state));
  }

 private:
  // Makes a run begin here.
  auto Cut(uint64_t at) {
    const auto holder = std::prev(runs_.upper_bound(at));
    if (holder->first == at) {
      return holder;
    }
    return runs_.emplace_hint(std::next(holder), at, holder->second);
  }

  std::map<uint64_t, State> runs_ = {{0, State()}};  // Each reaches to the next.
};

}  // namespace npukit::runtime
