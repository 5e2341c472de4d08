#include "core/drivers/cuda/native.h"

#include <sstream>

namespace npukit::cuda {

std::unique_ptr<npukit_allocation> ImportMemory(const Device& device, CUdeviceptr address, uint64_t size) {
  const ContextScope scope(device);
  // The range may span several mappings, as in torch.cuda's expandable segments. So only its ends are checked.
  const auto is_on_device = [&](CUdeviceptr place) {
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    int ordinal = -1;
    void* answers[] = {&type, &ordinal};
    Check(cu.PointerGetAttributes(std::size(attributes), attributes, answers, place), "describe an address");
    return type == CU_MEMORYTYPE_DEVICE && ordinal == int(device.index);
  };
  if (size == 0 || address + size < address || !is_on_device(address) || !is_on_device(address + size - 1)) {
    std::ostringstream message;
    message << "the " << size << " bytes at 0x" << std::hex << address << " are not memory of CUDA device " << std::dec
            << device.index;
    throw Failure(NPUKIT_INVALID, message.str());
  }
  const uint64_t offset = address % kAlignment;
  return std::make_unique<npukit_allocation>(device, address - offset, offset + size, nullptr);
}

void WaitForNative(Stream& stream, uint64_t native) {
  const ContextScope scope(stream.device);
  const auto moment = std::make_shared<Moment>(stream.device, /*is_timed=*/false);
  Check(cu.EventRecord(moment->event(), reinterpret_cast<CUstream>(native)), "record an event on a native stream");
  moment->Release();
  stream.Wait(moment);
}

void MakeNativeWait(Stream& stream, uint64_t native) {
  const std::shared_ptr<Moment> moment = stream.Mark(/*is_timed=*/false);
  moment->AwaitRelease();
  const ContextScope scope(stream.device);
  Check(cu.StreamWaitEvent(reinterpret_cast<CUstream>(native), moment->event(), CU_EVENT_WAIT_DEFAULT),
        "make a native stream wait");
}

}  // namespace npukit::cuda
