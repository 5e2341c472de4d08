// Free memory, fills, event flags and native handles, and the structs of an older runtime.
#include <algorithm>
#include <span>

#include "core/abi/kernel_request.h"
#include "core/conformance/checks.h"
#include "core/conformance/gate.h"
#include "core/conformance/samples.h"

namespace npukit::conformance {
namespace {

using std::to_string;

void FreeMemory(Session& session) {
  const auto& table = session.Require<npukit_free_memory>("free_memory");
  uint64_t size = 0;
  CALL_IN(table, query_free_memory, 0, &size);
  Expect(size > 0 && size <= session.info.total_memory,
         to_string(size) + " bytes are free, of " + to_string(session.info.total_memory));
}

void Fills(Session& session) {
  const auto& table = session.Require<npukit_fills>("fills");
  npukit_stream* stream = session.stream.get();
  constexpr uint32_t kPattern = 0xA1B2C3D4;
  for (const uint32_t width : {1, 2, 4}) {
    for (const uint64_t count : {1, 3, 4099, 300001}) {
      Bytes expected = Pattern(count * width, 0);
      const Guarded target(session, expected, width, NPUKIT_WRITE, /*at_offset=*/true);
      CALL_IN(table, fill, stream, target.buffer.allocation, target.buffer.offset, expected.size(), kPattern, width);
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] = std::byte(kPattern >> (i % width * 8));
      }
      Expect(target.Read("the target") == expected,
             "a fill of " + to_string(count) + " elements of width " + to_string(width) + " wrote other bytes");
    }
  }
  const auto memory = session.Upload(Pattern(4096, 0));
  for (const uint64_t offset : {uint64_t{4092}, UINT64_MAX - 3}) {
    ExpectCode(NPUKIT_INVALID, table.fill(stream, memory.get(), offset, 8, 0, 4),
               "fill of 8 bytes at offset " + to_string(offset) + " of 4096");
  }
  Expect(session.Download(memory.get(), 4096) == Pattern(4096, 0), "a fill that was refused wrote something");
}

// Fails unless the session's stream sees a write that another stream makes late. `order` is to make it wait.
void ExpectOrdered(const Session& session, const std::string& how, const std::function<void(npukit_stream*)>& order) {
  const Bytes bytes = Pattern(64, 0);
  const auto source = session.Upload(bytes);
  const auto target = session.Upload(Bytes(bytes.size()));
  const Gate gate(session);
  const auto writer = session.NewStream();
  CALL(wait_event, writer.get(), gate.event.get());
  CALL(copy_on_device, writer.get(), target.get(), 0, source.get(), 0, bytes.size());
  order(writer.get());
  Expect(session.Download(target.get(), bytes.size()) == bytes, "a stream did not wait for another through " + how);
}

void EventFlags(Session& session) {
  const auto& table = session.Require<npukit_event_flags>("event_flags");
  const auto create = [&](uint32_t flags) {
    npukit_event* event = nullptr;
    CALL_IN(table, create_event_with_flags, 0, flags, &event);
    return std::shared_ptr<npukit_event>(event, session.driver.destroy_event);
  };
  constexpr uint32_t kUnknownFlag = 1U << 31;
  const auto untimed = create(NPUKIT_EVENT_UNTIMED | kUnknownFlag);
  ExpectOrdered(session, "an untimed event", [&](npukit_stream* writer) {
    CALL(record_event, writer, untimed.get());
    CALL(wait_event, session.stream.get(), untimed.get());
  });
  int32_t done = 0;
  CALL(arm_event, untimed.get());
  CALL(query_event, untimed.get(), &done);
  CALL(signal_event, untimed.get());
  CALL(synchronize_event, untimed.get());
  Expect(done == 0, "an untimed event that was armed happened before its signal");

  const auto timed = create(0);
  uint64_t nanoseconds = 0;
  CALL(record_event, session.stream.get(), timed.get());
  CALL(synchronize_event, timed.get());
  CALL(event_time, timed.get(), &nanoseconds);
}

// The suite has no other software for the device, so the driver's own memory stands in for foreign memory.
void NativeMemory(Session& session) {
  const auto& table = session.Require<npukit_native_handles>("native_handles");
  int32_t type = 0;
  int32_t id = -1;
  CALL_IN(table, native_device, 0, &type, &id);
  Expect(type > 0 && id >= 0, "native_device gave the type " + to_string(type) + " and the id " + to_string(id));

  constexpr uint64_t kSize = 1000;
  Bytes expected = Pattern(16384, 0);
  const auto owner = session.Upload(expected);
  uint64_t base = 0;
  CALL_IN(table, native_address, owner.get(), &base);
  Expect(base != 0 && base % session.info.alignment == 0, "a native address is 0, or no multiple of the alignment");
  for (const uint64_t start : {0, 4100, 16384 - 1000}) {
    npukit_allocation* handle = nullptr;
    uint64_t offset = 0;
    CALL_IN(table, import_memory, 0, base + start, kSize, &handle, &offset);
    const std::shared_ptr<npukit_allocation> imported(handle, session.driver.deallocate);
    uint64_t address = 0;
    CALL_IN(table, native_address, handle, &address);
    Expect(address + offset == base + start, "imported memory has another native address than it was given");
    Expect(address % session.info.alignment == 0, "an imported allocation starts at no multiple of the alignment");
    const Bytes bytes = Pattern(kSize, 1);
    CALL(copy_to_device, session.stream.get(), handle, offset, bytes.data(), kSize, 0);
    CALL(synchronize_stream, session.stream.get());
    std::ranges::copy(bytes, &expected[start]);
  }
  Expect(session.Download(owner.get(), expected.size()) == expected, "imported memory is not its owner's");
}

void NativeStreams(Session& session) {
  const auto& table = session.Require<npukit_native_handles>("native_handles");
  const int entries =
      int(bool(table.native_stream)) + int(bool(table.wait_for_native)) + int(bool(table.make_native_wait));
  Expect(entries == 0 || entries == 3, "it has only some of the three entries for native streams");
  if (entries == 0) {
    return;
  }
  const auto native = [&](npukit_stream* stream) {
    uint64_t handle = 0;
    CALL_IN(table, native_stream, stream, &handle);
    return handle;
  };
  npukit_stream* reader = session.stream.get();
  // Through the default stream, since only the driver can say when its own streams' handles have been given the work.
  ExpectOrdered(session, "the default native stream", [&](npukit_stream* writer) {
    CALL_IN(table, make_native_wait, writer, 0);
    CALL_IN(table, wait_for_native, reader, 0);
  });
  const auto middle = session.NewStream();
  Expect(native(middle.get()) != native(reader), "two streams have the same native handle");
  ExpectOrdered(session, "a native stream", [&](npukit_stream* writer) {
    CALL_IN(table, make_native_wait, writer, native(middle.get()));
    CALL_IN(table, wait_for_native, reader, native(middle.get()));
  });
}

// A struct as it was first released. What follows is no address, and shows a write. It is not a page that cannot be
// touched, since a compiler may load a field before it has compared `struct_size`.
template <class Struct>
Struct Shortened(Struct whole, uint32_t size) {
  constexpr std::byte kRubbish{0xA5};
  whole.struct_size = size;
  std::ranges::fill(std::as_writable_bytes(std::span(&whole, 1)).subspan(size), kRubbish);
  return whole;
}

void OlderStructs(Session& session) {
  const npukit_driver& driver = session.driver;
  session.options.announce("describe_device with the struct_size of the first release");
  auto info = Shortened(npukit_device_info{}, offsetof(npukit_device_info, wants_alignments));
  const uint32_t rubbish = info.wants_alignments;
  CALL(describe_device, 0, &info);
  Expect(info.wants_alignments == rubbish && info.reserved == rubbish, "describe_device wrote past struct_size");
  Expect(info.dtypes == session.info.dtypes, "describe_device gives other dtypes to an older runtime");

  npukit_traits traits = {sizeof traits, 0, 0};
  const auto is_taken = [](npukit_status status, const char* call) {
    if (status.code != NPUKIT_DECLINED) {
      ExpectCode(NPUKIT_OK, status, call);
    }
    return status.code == NPUKIT_OK;
  };
  if (driver.load_program) {
    session.options.announce("load_program with the struct_size of the first release");
    Trial trial({1});
    trial.code.Store(trial.AddBuffer(NPUKIT_FLOAT32, 1, {1}), trial.code.Argument(0, NPUKIT_FLOAT32));
    const auto program = Shortened(trial.code.program(), offsetof(npukit_program, name));
    npukit_executable* executable = nullptr;
    if (is_taken(driver.load_program(0, &program, &executable, &traits), "load_program")) {
      driver.unload_program(executable);
    }
  }
  if (driver.prepare_kernel) {
    session.options.announce("prepare_kernel with the struct_size of the first release");
    const int64_t sizes[] = {1, 16, 16};
    const int64_t strides[] = {256, 16, 1};
    const npukit_operand square = {NPUKIT_FLOAT32, 3, sizes, strides};
    const npukit_operand operands[] = {square, square, square, kernels::kAbsentOperand};
    const kernels::Request request(kernels::Matmul{}, {});
    const auto kernel = Shortened(request.With(operands), offsetof(npukit_kernel, alignments));
    npukit_plan* plan = nullptr;
    if (is_taken(driver.prepare_kernel(0, &kernel, &plan, &traits), "prepare_kernel")) {
      driver.destroy_plan(plan);
    }
  }
}

}  // namespace

void AddExtensionChecks(Checks& checks) {
  checks.insert(checks.end(), {{"additions.older_structs", 0, OlderStructs},
                               {"additions.free_memory", 0, FreeMemory},
                               {"additions.fills", 0, Fills},
                               {"additions.event_flags", 0, EventFlags},
                               {"additions.native_memory", 0, NativeMemory},
                               {"additions.native_streams", 0, NativeStreams}});
}

}  // namespace npukit::conformance
