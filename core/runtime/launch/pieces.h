// The small launches that a split program is made of, each of which gets done one way or another.
#pragma once

#include "core/runtime/memory/block.h"
#include "core/vm/builder.h"

namespace npukit::runtime {

using Numbers = std::vector<int64_t>;

// Values in row-major order.
struct Dense {
  npukit_buffer buffer{};
  std::shared_ptr<Block> block;  // Null if the memory is the caller's.
};

struct Space {
  bool is_contiguous() const;

  Numbers sizes;
  std::vector<Numbers> maps;  // Each is an offset, and then strides.
  int reduced_rank = 0;
};

int64_t ProductOf(std::span<const int64_t> sizes);
Numbers DenseMap(const Numbers& sizes);
// With as few dimensions as the maps allow, and at least one.
Space Merged(const Numbers& sizes, const std::vector<Numbers>& maps);
void WriteConversion(vm::Builder& piece, vm::DType from, vm::DType to);

class PieceRunner {
 public:
  PieceRunner(Stream& stream, Op op) : stream_(stream), op_(op) {}

  Dense New(vm::DType dtype, int64_t count);
  Dense Fill(vm::DType type, vm::Scalar value, int64_t count);
  Dense Convert(const Dense& values, vm::DType from, vm::DType to, int64_t count);
  void Move(vm::DType dtype, const Numbers& sizes, const npukit_buffer& to, const Numbers& to_map, npukit_buffer from,
            const Numbers& from_map);
  // If the driver declines it, `otherwise` is tried, and then the interpreter.
  void Run(const vm::Builder& piece, const std::vector<Dense>& operands, const Space& space, vm::Scalar scalar = {},
           const std::function<bool()>& otherwise = nullptr);

  // Of all that has run.
  bool is_deterministic() const { return is_deterministic_; }

 private:
  bool TryCopies(int element_size, const Space& space, const npukit_buffer& from, const npukit_buffer& to);
  void Interpret(const Command& command, const std::string& reason);
  Location At(const npukit_buffer& buffer, uint64_t skipped = 0) const {
    return {&stream_.device, buffer.allocation, buffer.offset + skipped};
  }

  Stream& stream_;
  const Op op_;
  bool is_deterministic_ = true;
};

}  // namespace npukit::runtime
