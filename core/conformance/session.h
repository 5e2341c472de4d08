// What a check has to work with: a driver that is open, and a stream of its first device.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/abi/driver.h"

namespace npukit::conformance {

using Bytes = std::vector<std::byte>;

// Ends a check.
struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

// Ends a check of something that the driver does not offer. That is no failure.
struct Absence : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void Expect(bool condition, const std::string& otherwise) {
  if (!condition) throw Failure(otherwise);
}

std::string Describe(npukit_status status);
void ExpectCode(npukit_code code, npukit_status status, const std::string& call);

// Calls an entry of `session`'s driver, which must succeed.
#define CALL(entry, ...) ExpectCode(NPUKIT_OK, session.driver.entry(__VA_ARGS__), #entry)
// The same for an entry of an extension.
#define CALL_IN(table, entry, ...) ExpectCode(NPUKIT_OK, (table).entry(__VA_ARGS__), #entry)

struct Options {
  uint32_t devices = 1;
  uint64_t guard = 256;  // Bytes on each side of a buffer.
  double ulps = 16;      // For elementary functions.
  int random_programs = 60;
  int64_t largest_cube = 1024;  // Of the products whose three sizes are all large.
  // Told what is about to run, for the report of a crash or a hang.
  std::function<void(const std::string&)> announce = [](const std::string&) {};
};

class Session {
 public:
  Session(const npukit_driver& driver, Options options);

  // A stream is waited for before it goes, so declare it after what its work uses.
  std::shared_ptr<npukit_stream> NewStream(uint32_t device = 0) const;
  std::shared_ptr<npukit_event> NewEvent(uint32_t device = 0) const;
  std::shared_ptr<npukit_allocation> Allocate(uint64_t size, void** address = nullptr, uint32_t device = 0) const;
  std::shared_ptr<npukit_allocation> Upload(const Bytes& bytes, uint32_t device = 0) const;
  Bytes Download(npukit_allocation* allocation, uint64_t size, uint32_t device = 0) const;

  // False if the driver declined, which is noted. Any other failure ends the check.
  bool Accepted(npukit_status status, const char* call);

  // Null if the driver lacks it.
  template <class Table>
  const Table* Find(const char* extension) const {
    return static_cast<const Table*>(driver.get_extension ? driver.get_extension(extension) : nullptr);
  }
  // Throws Absence if the driver lacks it.
  template <class Table>
  const Table& Require(const char* extension) const {
    const auto* table = Find<Table>(extension);
    if (!table) {
      throw Absence(std::string("the driver has no extension \"") + extension + "\"");
    }
    Expect(table->struct_size >= sizeof(Table), std::string("the struct_size of \"") + extension + "\" is too small");
    return *table;
  }

  const npukit_driver& driver;
  const Options options;
  const npukit_device_info info;
  const std::shared_ptr<npukit_stream> stream = NewStream();
  int passed = 0, declined = 0;  // Launches.
  std::string refusal;           // The first.
  bool lacks_dtype = false;      // A case was not offered, since the device has said that it lacks a dtype of it.

  // How programs are run. Through bindings, as in the runtime, unless this is null.
  const npukit_bindings* bindings = Find<npukit_bindings>("bindings");
  bool aligns_buffers = false;  // Whether they start at multiples of NPUKIT_VECTOR_BYTES.
  std::minstd_rand alignment_choices;
  std::string program_name = "trial";
};

// A buffer on the device, between bytes that nothing may write to.
class Guarded {
 public:
  // It starts at a multiple of `alignment`, and of nothing greater. With no guards it starts at 0, unless `at_offset`.
  Guarded(const Session& session, const Bytes& contents, uint64_t alignment, uint32_t access, bool at_offset = false);

  // The contents, once the stream is done. Fails if a guard has changed, or a buffer that is only for reading.
  Bytes Read(const std::string& name) const;

  npukit_buffer buffer;

 private:
  const Session& session_;
  Bytes image_;
  std::shared_ptr<npukit_allocation> allocation_;
};

// Scratch memory for a launch, full of bytes that read as NaN or -1.
Guarded PoisonedWorkspace(const Session& session, uint64_t size);

// No two stretches of it are alike.
Bytes Pattern(size_t size, unsigned seed);

}  // namespace npukit::conformance
