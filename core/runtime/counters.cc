#include "core/runtime/counters.h"

#include <pthread.h>

#include <cstdlib>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "core/runtime/language.h"

namespace npukit::runtime {
namespace {

struct Names {
  // A forked child may still read the counts, so it must not inherit the lock held.
  Names() {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  }

  static inline std::mutex mutex;
  std::deque<Name> all;
  std::unordered_map<std::string_view, Name*> by_text;
};

Names& names = *new Names;

}  // namespace

Name& Intern(std::string_view text) {
  std::lock_guard lock(names.mutex);
  if (const auto found = names.by_text.find(text); found != names.by_text.end()) return *found->second;
  Name& name = names.all.emplace_back(std::string(text), names.all.size() + 1);
  names.by_text[name.text] = &name;
  return name;
}

std::string TextOf(uint64_t id) {
  std::lock_guard lock(names.mutex);
  return id - 1 < names.all.size() ? names.all[id - 1].text : "queued work";
}

std::map<std::string, uint64_t> Counts(std::atomic<uint64_t> Name::* counter) {
  std::lock_guard lock(names.mutex);
  std::map<std::string, uint64_t> counts;
  for (const Name& name : names.all) {
    if (const uint64_t count = name.*counter) counts[name.text] = count;
  }
  return counts;
}

void ResetCounts() {
  std::lock_guard lock(names.mutex);
  for (Name& name : names.all) {
    name.launches = 0;
    name.splits = 0;
    name.fallbacks = 0;
  }
}

FallbackPolicy CurrentFallbackPolicy() {
  const char* text = std::getenv("NPUKIT_FALLBACK");
  const std::string value = text ? text : "";
  if (value.empty() || value == "warn") return FallbackPolicy::kWarn;
  if (value == "error") return FallbackPolicy::kError;
  if (value == "allow") return FallbackPolicy::kAllow;
  std::string shown;  // Python takes only UTF-8 for a message.
  for (const unsigned char byte : value) shown += byte < 0x80 ? char(byte) : '?';
  throw Error(Error::kValue, "NPUKIT_FALLBACK is \"" + shown + "\". Choose warn, error or allow.");
}

void CountFallback(Name& name, const std::string& reason) {
  const FallbackPolicy policy = CurrentFallbackPolicy();
  if (policy == FallbackPolicy::kError) {
    throw Error(Error::kNotImplemented, name.text + " would run on the CPU, because " + reason +
                                            ". NPUKIT_FALLBACK=error forbids that: set it to warn or allow.");
  }
  ++name.fallbacks;
  if (policy == FallbackPolicy::kWarn && !name.warned.exchange(true)) {
    warn(name.text + " runs on the CPU, because " + reason +
         ". Set NPUKIT_FALLBACK to allow to silence this, or to error to forbid it.");
  }
}

}  // namespace npukit::runtime
