#include "core/drivers/opencl/copies.h"

#include <algorithm>

namespace npukit::opencl {
namespace {

constexpr uint64_t kLargestStagedUpload = 1 << 20;
constexpr uint64_t kPieceBetweenDevices = 16 << 20;

}  // namespace

void Write(Stream& stream, cl_mem target, uint64_t offset, const void* source, uint64_t size) {
  stream.Submit({[=](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueWriteBuffer(queue, target, CL_FALSE, offset, size, source, 0, nullptr, nullptr), "copy");
  }});
}

void Read(Stream& stream, void* target, cl_mem source, uint64_t offset, uint64_t size) {
  stream.Submit({[=](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueReadBuffer(queue, source, CL_FALSE, offset, size, target, 0, nullptr, nullptr), "copy");
  }});
}

void Copy(Stream& stream, const npukit_allocation* target, uint64_t target_offset, const npukit_allocation* source,
          uint64_t source_offset, uint64_t size) {
  const cl_mem to = BufferOf(target, target_offset, size);
  const cl_mem from = BufferOf(source, source_offset, size);
  if (&target->device == &stream.device && &source->device == &stream.device) {
    return stream.Submit({[=](cl_command_queue queue, cl_mem) {
      Check(cl.EnqueueCopyBuffer(queue, from, to, source_offset, target_offset, size, 0, nullptr, nullptr), "copy");
    }});
  }
  // No command reaches into another context.
  const cl_command_queue reader = source->device.service_queue();
  const cl_command_queue writer = target->device.service_queue();
  const auto through_the_host = [=](cl_command_queue queue, cl_mem) {
    Check(cl.Finish(queue), "wait");
    std::vector<std::byte> piece(std::min(size, kPieceBetweenDevices));
    for (uint64_t done = 0; done < size; done += piece.size()) {
      piece.resize(std::min(size - done, kPieceBetweenDevices));
      Check(cl.EnqueueReadBuffer(reader, from, CL_TRUE, source_offset + done, piece.size(), piece.data(), 0, nullptr,
                                 nullptr),
            "copy");
      Check(cl.EnqueueWriteBuffer(writer, to, CL_TRUE, target_offset + done, piece.size(), piece.data(), 0, nullptr,
                                  nullptr),
            "copy");
    }
    // A blocking write has only read its source.
    Check(cl.Finish(writer), "wait");
  };
  stream.Submit({.enqueue = through_the_host, .blocks = true});
}

void Staging::Upload(Stream& stream, cl_mem target, uint64_t offset, const void* source, uint64_t size) {
  if (size > kLargestStagedUpload) {
    Write(stream, target, offset, source, size);
    return stream.Mark(false).Await();
  }
  std::lock_guard lock(mutex_);
  while (!staged_.empty() && staged_.front().written.HasHappened()) {
    staged_.pop_front();
  }
  const auto* first = static_cast<const std::byte*>(source);
  Staged& staged = staged_.emplace_back(std::vector(first, first + size));
  Write(stream, target, offset, staged.bytes.data(), size);
  staged.written = stream.Mark(false);
}

}  // namespace npukit::opencl
