#include "core/drivers/host/chain.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace npukit::host {
namespace {

// Writes the vector code of a variant, and lists its operands.
class ChainCompiler {
 public:
  ChainCompiler(const Chain& chain, bool has_avx512, ChainVariant& variant)
      : chain_(chain), variant_(variant), tile_(variant.signature.tile), code_(has_avx512) {
    for (size_t i = 0; i < chain.inputs().size(); ++i) {
      const uint8_t byte = variant.signature.bytes[i];
      registers_[chain.inputs()[i]] = {.form = Form(byte & kWhole), .dtype = DType(byte >> 2)};
    }
  }

  void Compile() {
    const std::span<const TileStep> members = chain_.members();
    for (size_t i = 0; i < members.size(); ++i) {
      if (members[i].action == Action::kLink) {
        Compute(i);
      }
    }
    for (size_t i = 0; i < chain_.sinks().size(); ++i) {
      ChooseDelivery(members[chain_.sinks()[i]], Delivery(variant_.signature.bytes[chain_.inputs().size() + i]));
    }
    // Every load comes before the first store, which may be to the same place.
    int operand = int(variant_.reads.size());
    for (const uint16_t kept : variant_.kept) {
      code_.Store(operand++, NPUKIT_INT32, Read(kept));
    }
    for (size_t i = 0; i < chain_.sinks().size(); ++i) {
      if (variant_.deliveries[i] != Delivery::kNothing) {
        Deliver(members[chain_.sinks()[i]], variant_.deliveries[i], operand++);
      }
    }
    if (operand == std::ssize(variant_.reads)) {
      return;
    }
    for (int range = 0; variant_.signature.prefetches && range < kPrefetchedRanges; ++range) {
      code_.Prefetch(operand++);
    }
    variant_.code = std::make_unique<MachineCode>(code_, operand);
  }

 private:
  struct Register {
    Form form = kSplat;
    DType dtype = NPUKIT_INT32;
    int vector = kNoVector;
  };

  int Read(uint16_t number) {
    Register& source = registers_.at(number);
    if (source.vector == kNoVector) {
      const int operand = int(variant_.reads.size());
      variant_.reads.push_back(number);
      source.vector = RunsAlongLanes(source.form, tile_) ? code_.Load(operand, source.dtype) : code_.Broadcast(operand);
    }
    return source.vector;
  }

  void Compute(size_t member) {
    const TileStep& step = chain_.members()[member];
    Register result;
    for (int i = 0; i < 3 && vm::HasArg(step.instruction, i); ++i) {
      result.form = Form(result.form | registers_.at(step.instruction.args[i]).form);
    }
    if (result.form == tile_) {
      std::array<int, 3> args = {kNoVector, kNoVector, kNoVector};
      for (int i = 0; i < 3 && vm::HasArg(step.instruction, i); ++i) {
        args[i] = Read(step.instruction.args[i]);
      }
      result.vector = code_.Compute(step.instruction, step.from, args);
      if (step.kept) {
        variant_.kept.push_back(step.out);
      }
    } else {
      variant_.hoisted.push_back(member);
    }
    registers_[step.out] = result;
  }

  void ChooseDelivery(const TileStep& sink, Delivery best) {
    const uint16_t value = sink.instruction.args[0];
    if (best == Delivery::kToRegister && registers_.at(value).form != tile_) {
      variant_.deliveries.push_back(Delivery::kNothing);
      return;
    }
    variant_.deliveries.push_back(best);
    Read(value);
  }

  void Deliver(const TileStep& sink, Delivery delivery, int operand) {
    const int value = Read(sink.instruction.args[0]);
    if (delivery == Delivery::kToRegister) {
      code_.Store(operand, NPUKIT_INT32, value);
    } else if (delivery == Delivery::kDownColumns) {
      code_.AddTo(operand, value);
    } else if (sink.action == Action::kFold) {
      code_.Sum(operand, value);
    } else {
      code_.Store(operand, DType(sink.instruction.dtype), value);
    }
  }

  const Chain& chain_;
  ChainVariant& variant_;
  const Form tile_;
  VectorCode code_;
  std::map<uint16_t, Register> registers_;
};

}  // namespace

bool ChainSignature::operator==(const ChainSignature& other) const {
  // A byte at a time, as they were stored a moment ago. A wider load would wait for those stores.
  bool is_equal = tile == other.tile && prefetches == other.prefetches;
  for (size_t i = 0; i < size; ++i) {
    is_equal &= bytes[i] == other.bytes[i];
  }
  return is_equal;
}

Chain::Chain(std::span<const TileStep> members) : members_(members), has_avx512_(ChainLanes() == kLanes) {
  std::vector<uint16_t> known;
  for (size_t member = 0; member < members.size(); ++member) {
    const TileStep& step = members[member];
    for (const uint16_t arg : step.instruction.args) {
      if (arg != NPUKIT_NO_VALUE && std::ranges::count(known, arg) == 0) {
        known.push_back(arg);
        inputs_.push_back(arg);
      }
    }
    known.push_back(step.out);
    if (step.action != Action::kLink) {
      sinks_.push_back(member);
    }
  }
}

const ChainVariant& Chain::VariantFor(const ChainSignature& signature) const {
  if (const ChainVariant* found = Find(signature)) {
    return *found;
  }
  const std::scoped_lock lock(mutex_);
  if (const ChainVariant* found = Find(signature)) {
    return *found;
  }
  variants_.push_back(Compile(signature));
  newest_.store(variants_.back().get(), std::memory_order_release);
  return *variants_.back();
}

const ChainVariant* Chain::Find(const ChainSignature& signature) const {
  const ChainVariant* variant = newest_.load(std::memory_order_acquire);
  while (variant != nullptr && variant->signature != signature) {
    variant = variant->next;
  }
  return variant;
}

std::unique_ptr<ChainVariant> Chain::Compile(const ChainSignature& signature) const {
  auto variant = std::make_unique<ChainVariant>();
  variant->signature = signature;
  variant->next = newest_;
  ChainCompiler(*this, has_avx512_, *variant).Compile();
  return variant;
}

int ChainLanes() {
  const std::string_view instructions = InstructionSet();
  if ((instructions != "AVX3" && instructions != "AVX2") || !MayGenerateCode()) {
    return 0;
  }
  return instructions == "AVX3" ? kLanes : kLanes / 2;
}

}  // namespace npukit::host
