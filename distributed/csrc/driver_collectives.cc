#include "distributed/csrc/driver_collectives.h"

#include "core/vm/dtype.h"

namespace npukit::distributed {

const npukit_collectives* DriverCollectives::Find() {
  const npukit_driver& driver = runtime::Driver();
  return static_cast<const npukit_collectives*>(driver.get_extension ? driver.get_extension("collectives") : nullptr);
}

DriverCollectives::~DriverCollectives() {
  if (communicator_ && runtime::IsRunning()) table_.leave(communicator_);
}

void DriverCollectives::Join(int device) {
  std::vector<uint8_t> id(NPUKIT_GROUP_ID_SIZE);
  if (rank_ == 0) {
    runtime::Check(table_.create_group_id(id.data()), "name a group");
    store_->set("driver", id);
  }
  id = store_->get("driver");
  npukit_communicator* joined;
  const uint32_t ordinal = runtime::GetDevice(device).ordinal;
  runtime::Check(table_.join(ordinal, id.data(), rank_, size_, &joined), "join a group");
  device_ = device;
  communicator_ = joined;
}

std::optional<npukit_collective> DriverCollectives::Plan(npukit_collective_kind kind, const Tensor& input,
                                                         Combine combine, int root, const Await& await) {
  constexpr npukit_combine kModes[] = {NPUKIT_SUM, NPUKIT_SUM, NPUKIT_PRODUCT, NPUKIT_LEAST, NPUKIT_GREATEST};
  const auto dtype =
      std::ranges::find(vm::kDTypes, c10::getDtypeNames(input.scalar_type()).first, &vm::DTypeInfo::name);
  if (dtype == std::end(vm::kDTypes) || size_t(combine) >= std::size(kModes) || input.numel() == 0) return {};

  if (!communicator_) await([self = shared_from_this(), device = input.get_device()] { self->Join(device); });
  TORCH_CHECK(input.get_device() == device_, "This rank joined the group with npu:", device_,
              ", so it cannot use a tensor on ", input.device());
  npukit_collective collective = {sizeof collective,
                                  uint32_t(kind),
                                  uint32_t(dtype - vm::kDTypes),
                                  uint32_t(kModes[int(combine)]),
                                  combine == Combine::kAverage,
                                  uint32_t(root),
                                  0,
                                  {},
                                  {}};
  if (!table_.supports(communicator_, &collective)) return {};
  return collective;
}

npukit_status DriverCollectives::Launch(runtime::Stream& stream, npukit_collective collective, const Tensor& input,
                                        const Tensor& output) {
  static runtime::Name& name = runtime::Intern("collective");
  collective.id = name.id;
  collective.input = BufferOf(input, NPUKIT_READ);
  collective.output = BufferOf(output, NPUKIT_WRITE);
  stream_ = &stream;
  return table_.launch_collective(stream.handle, communicator_, &collective);
}

bool DriverCollectives::IsIdle() const {
  const runtime::Stream* stream = stream_;
  return !stream || !runtime::IsRunning() || stream->Query();
}

void DriverCollectives::Abort() {
  if (communicator_ && runtime::IsRunning()) table_.abort(communicator_);
}

}  // namespace npukit::distributed
