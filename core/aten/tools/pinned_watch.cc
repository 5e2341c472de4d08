// Every call passes the key BackendSelect, in every thread and mode, and only factories have a kernel there.
#include "core/aten/tools/pinned_watch.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "core/aten/device/bridge.h"
#include "core/runtime/debug/sanitizer.h"
#include "core/runtime/memory/pinned_allocator.h"

namespace npukit::aten {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;

// The others are made of these, or look only at sizes.
bool TouchesElements(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  };
  if (name == "aten::set_" || name == "aten::resize_" || name == "aten::is_set_to" ||
      std::ranges::any_of(op.schema().returns(), is_view))
    return false;
  return name == "aten::copy_" || (name.starts_with("aten::") && op.hasKernelForDispatchKey(c10::DispatchKey::CPU));
}

void Check(const c10::OperatorHandle& op, const c10::IValue& value, bool writes) {
  if (value.isTensorList()) {
    for (const c10::IValue& item : value.toListRef()) Check(op, item, writes);
  }
  if (!value.isTensor()) return;
  const Tensor& tensor = value.toTensor();
  if (!tensor.defined() || !tensor.is_cpu() || !tensor.has_storage() || tensor.is_nested() ||
      tensor.key_set().has(c10::DispatchKey::Python))
    return;
  const auto* start = static_cast<const std::byte*>(tensor.storage().data());
  if (!runtime::Pinned().Contains(start)) return;
  runtime::CheckHostAccess(op.schema().name(), {start + tensor.storage_offset() * tensor.itemsize(), ExtentOf(tensor)},
                           writes);
}

void CheckAndGoOn(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey);
  if (keys.highestPriorityTypeId() == c10::DispatchKey::CPU && runtime::IsRunning()) {
    const auto& arguments = op.schema().arguments();
    for (auto value = stack->end() - arguments.size(); const c10::Argument& argument : arguments)
      Translated([&] { Check(op, *value++, argument.alias_info() && argument.alias_info()->isWrite()); });
  }
  op.redispatchBoxed(keys, stack);
}

}  // namespace

void WatchPinnedMemory() {
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && TouchesElements(*op) && !op->hasKernelForDispatchKey(kKey))
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<CheckAndGoOn>());
  }
}

}  // namespace npukit::aten
