#pragma once

#include <tuple>

#include "core/runtime/device/driver_library.h"

namespace npukit::runtime {

// The tables that a layer forwards to: the driver's, and those of the extensions that the layer changes.
class TablesBelow {
 public:
  explicit TablesBelow(const npukit_driver& driver) { std::get<npukit_driver>(below_) = driver; }

  const npukit_driver& driver() const { return std::get<npukit_driver>(below_); }

  // Calls an entry of any of them, as in `Call<&npukit_fills::fill>(...)`.
  template <auto kEntry, class... Args>
  auto Call(Args... args) const {
    return Find(kEntry)(args...);
  }

  // For `get_extension`: a copy of the extension with the changes that `change` makes, or null if the driver lacks it.
  // The runtime asks for these while it opens the devices, when no other thread is in the layer.
  template <class Table, class Change>
  const Table* Changed(const char* name, const Change& change) {
    const auto* found = FindExtension<Table>(driver(), name);
    if (!found) {
      return nullptr;
    }
    std::get<Table>(below_) = *found;
    auto& changed = std::get<Table>(changed_);
    changed = *found;
    changed.struct_size = sizeof changed;
    change(changed);
    return &changed;
  }

  const void* Unchanged(const char* name) const { return FindExtension<void>(driver(), name); }

 private:
  using Tables = std::tuple<npukit_driver, npukit_free_memory, npukit_fills, npukit_event_flags, npukit_bindings,
                            npukit_graphs, npukit_native_handles>;

  template <class Table, class Entry>
  Entry Find(Entry Table::* entry) const {
    return std::get<Table>(below_).*entry;
  }

  Tables below_{};
  Tables changed_{};
};

}  // namespace npukit::runtime
