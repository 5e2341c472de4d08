#include "core/drivers/cuda/faults.h"

#include <algorithm>
#include <utility>

#include "core/drivers/cuda/memory.h"

namespace npukit::cuda {
namespace {

constexpr size_t kRecordsPerPage = 32;
// The GPU's cache line, so that it never writes one record back along with another.
constexpr size_t kRecordStride = 128;
// What a field holds until a kernel's write of it arrives. Writes may arrive in any order.
constexpr int64_t kUnwritten = -0x5A17'C3E9'6B2D'F481;

template <class Field>
Field LoadField(Field& field) {
  return std::atomic_ref(field).load(std::memory_order_acquire);
}

void Clear(npukit_fault& record) {
  std::atomic_ref(record.launch_id) = kUnwritten;
  std::atomic_ref(record.value) = kUnwritten;
  std::atomic_ref(record.limit) = kUnwritten;
  std::atomic_ref(record.kind) = NPUKIT_NO_FAULT;
}

}  // namespace

Faults::Record Faults::Lend() {
  const std::lock_guard lock(mutex_);
  if (spare_.empty()) {
    AddPage();
  }
  const Record record = spare_.back();
  if (std::ranges::find(in_use_, record.fault) == in_use_.end()) {
    in_use_.push_back(record.fault);
  }
  spare_.pop_back();
  return record;
}

void Faults::GiveBack(const Record& record) {
  const std::lock_guard lock(mutex_);
  spare_.push_back(record);
}

void Faults::Report(const npukit_fault& fault) {
  const std::lock_guard lock(mutex_);
  Collect(/*is_settled=*/false);
  if (first_.kind == NPUKIT_NO_FAULT) {
    first_ = fault;
  }
}

npukit_fault Faults::Take(const std::function<bool()>& is_idle) {
  std::unique_lock lock(mutex_);
  if (Collect(/*is_settled=*/false)) {
    lock.unlock();
    const bool is_settled = is_idle();
    lock.lock();
    Collect(is_settled);
  }
  return std::exchange(first_, {});
}

void Faults::AddPage() {
  auto* page = static_cast<std::byte*>(AllocatePinned(device_, kRecordsPerPage * kRecordStride));
  const ContextScope scope(device_);
  CUdeviceptr address = 0;
  Check(cu.MemHostGetDevicePointer(&address, page, 0), "map host memory");
  for (size_t offset = 0; offset < kRecordsPerPage * kRecordStride; offset += kRecordStride) {
    auto* fault = new (page + offset) npukit_fault{};
    Clear(*fault);
    spare_.push_back({fault, address + offset});
  }
}

// A record stays half-written if a field's true value is kUnwritten, or if an atomicCAS that lost has written the old
// `kind` back after Clear, as the GPU's atomics are not atomic for the host. The second kind is no new fault.
bool Faults::Collect(bool is_settled) {
  bool is_any_left = false;
  for (npukit_fault* record : in_use_) {
    const uint32_t kind = LoadField(record->kind);
    if (kind == NPUKIT_NO_FAULT) [[likely]] {
      continue;
    }
    const npukit_fault fault = {kind, 0, LoadField(record->launch_id), LoadField(record->value),
                                LoadField(record->limit)};
    const bool has_launch = fault.launch_id != uint64_t(kUnwritten);
    const bool is_whole = has_launch && fault.value != kUnwritten && fault.limit != kUnwritten;
    if (!is_whole && !is_settled) {
      is_any_left = true;
      continue;
    }
    if (has_launch && first_.kind == NPUKIT_NO_FAULT) {
      first_ = fault;
    }
    Clear(*record);
  }
  return is_any_left;
}

}  // namespace npukit::cuda
