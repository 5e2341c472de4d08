// Steps that run as one loop of generated code, in which their values never leave the CPU's registers.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/drivers/host/chains/machine_code.h"
#include "core/drivers/host/tile.h"

namespace npukit::host {

inline constexpr size_t kLongestChain = 64;
inline constexpr size_t kMostSums = 4;
inline constexpr int kPrefetchedRanges = 2;

// What the generated code does for a member that is a store or a sum.
enum class Delivery : uint8_t {
  kNothing,      // Its value is not computed there.
  kToRegister,   // It puts the value in the member's own register.
  kDirect,       // It stores the value, or leaves a vector of partial sums for each row in that register.
  kDownColumns,  // It adds each row to the one in that register.
};

// All about a tile that the code depends on.
struct ChainSignature {
  Form tile = kSplat;
  bool prefetches = false;
  // For each input its form and dtype, and then for each store or sum the best delivery that the tile allows.
  size_t size = 0;
  std::array<uint8_t, 4 * kLongestChain> bytes;

  void AddInput(const Held& input) { bytes[size++] = input.form | input.dtype << 2; }
  void AddSink(Delivery best) { bytes[size++] = uint8_t(best); }
  bool operator==(const ChainSignature& other) const;
};

// A chain, compiled for one signature. The code's operands are `reads`, `kept`, the delivered sinks and the ranges to
// prefetch, in that order.
struct ChainVariant {
  ChainSignature signature;
  std::vector<uint8_t> hoisted;  // The members whose values are less than a whole tile. They run first, as loops.
  std::vector<uint16_t> reads;   // Registers.
  std::vector<uint16_t> kept;
  std::vector<Delivery> deliveries;  // For each sink.
  std::unique_ptr<MachineCode> code;
  const ChainVariant* next = nullptr;
};

class Chain {
 public:
  // The members have their registers, and outlive it.
  explicit Chain(std::span<const TileStep> members);

  std::span<const TileStep> members() const { return members_; }
  // The registers that it reads and does not write.
  const std::vector<uint16_t>& inputs() const { return inputs_; }
  // The members that are stores or sums.
  const std::vector<uint8_t>& sinks() const { return sinks_; }

  // Compiles it on first use. Any thread may call this.
  const ChainVariant& VariantFor(const ChainSignature& signature) const;

 private:
  const ChainVariant* Find(const ChainSignature& signature) const;
  std::unique_ptr<ChainVariant> Compile(const ChainSignature& signature) const;

  const std::span<const TileStep> members_;
  const bool has_avx512_;
  std::vector<uint16_t> inputs_;
  std::vector<uint8_t> sinks_;
  mutable std::atomic<const ChainVariant*> newest_ = nullptr;
  mutable std::mutex mutex_;  // Guards the vector.
  mutable std::vector<std::unique_ptr<ChainVariant>> variants_;
};

// The lanes of the generated code, or 0 if there is none for this CPU or the system forbids it.
int ChainLanes();

}  // namespace npukit::host
