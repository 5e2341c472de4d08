#include "core/runtime/device/names.h"

#include <pthread.h>

#include <deque>
#include <mutex>
#include <unordered_map>

namespace npukit::runtime {
namespace {

struct NameTable {
  // A forked child may still read the counts, so it must not inherit the lock held.
  NameTable() {
    const auto lock = [] { mutex.lock(); };
    const auto unlock = [] { mutex.unlock(); };
    pthread_atfork(lock, unlock, unlock);
  }

  static inline std::mutex mutex;
  std::deque<Name> all;  // The first has the id 1.
  std::unordered_map<std::string_view, Name*> by_text;
};

NameTable& names = *new NameTable;

}  // namespace

Name& Intern(std::string_view text) {
  const std::lock_guard lock(NameTable::mutex);
  const auto found = names.by_text.find(text);
  if (found != names.by_text.end()) {
    return *found->second;
  }
  Name& name = names.all.emplace_back(std::string(text), names.all.size() + 1);
  names.by_text[name.text] = &name;
  return name;
}

std::string TextOf(uint64_t id) {
  const std::lock_guard lock(NameTable::mutex);
  if (id == 0 || id > names.all.size()) {
    return "queued work";
  }
  return names.all[id - 1].text;
}

std::map<std::string, uint64_t> Counts(std::atomic<uint64_t> Name::* counter) {
  const std::lock_guard lock(NameTable::mutex);
  std::map<std::string, uint64_t> counts;
  for (const Name& name : names.all) {
    const uint64_t count = name.*counter;
    if (count > 0) {
      counts[name.text] = count;
    }
  }
  return counts;
}

void ResetCounts() {
  const std::lock_guard lock(NameTable::mutex);
  for (Name& name : names.all) {
    name.launches = 0;
    name.splits = 0;
    name.fallbacks = 0;
  }
}

}  // namespace npukit::runtime
