#include "core/vm/serialization.h"

#include <cstring>
#include <stdexcept>

namespace npukit::vm {
namespace {

// Change it when the same bytes come to mean something else.
constexpr std::string_view kFormat = "npukit program 1";

// 64-bit FNV-1a. It guards against accidents: whoever can write to a compiler's cache can already run code.
constexpr uint64_t kFnvOffsetBasis = 0xCBF29CE484222325;
constexpr uint64_t kFnvPrime = 0x100000001B3;

uint64_t Hash(uint64_t hash, std::string_view bytes) {
  for (const char byte : bytes) {
    hash = (hash ^ uint8_t(byte)) * kFnvPrime;
  }
  return hash;
}

uint64_t ChecksumOf(std::string_view instructions) {
  uint64_t hash = Hash(kFnvOffsetBasis, kFormat);
  for (const OpcodeInfo& opcode : kOpcodes) {
    hash = Hash(hash, opcode.name);
  }
  for (const DTypeInfo& dtype : kDTypes) {
    hash = Hash(hash, dtype.name);
  }
  for (const CombineInfo& combine : kCombines) {
    hash = Hash(hash, combine.name);
  }
  return Hash(hash, instructions);
}

// Whether each field that indexes a table, or the earlier instructions, stays inside it.
bool IsInRange(const Instruction& instruction, size_t position) {
  if (instruction.opcode >= std::size(kOpcodes) || instruction.dtype >= std::size(kDTypes)) {
    return false;
  }
  if (instruction.scope > NPUKIT_ELEMENT || instruction.mode >= std::size(kCombines)) {
    return false;
  }
  for (const uint16_t arg : instruction.args) {
    if (arg != NPUKIT_NO_VALUE && arg >= position) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::string Serialize(const npukit_program& program) {
  const std::string_view instructions(reinterpret_cast<const char*>(program.instructions),
                                      program.instruction_count * sizeof(Instruction));
  const uint64_t checksum = ChecksumOf(instructions);
  std::string bytes(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  bytes += instructions;
  return bytes;
}

void Deserialize(std::string_view bytes, Builder& out) {
  uint64_t checksum = 0;
  if (bytes.size() % sizeof(Instruction) != sizeof checksum) {
    throw std::invalid_argument("a serialized program cannot have " + std::to_string(bytes.size()) + " bytes");
  }
  std::memcpy(&checksum, bytes.data(), sizeof checksum);
  bytes.remove_prefix(sizeof checksum);
  if (checksum != ChecksumOf(bytes)) {
    throw std::invalid_argument("the serialized program is damaged, or another version of npukit wrote it");
  }
  for (size_t position = 0; position < bytes.size() / sizeof(Instruction); ++position) {
    Instruction instruction;
    std::memcpy(&instruction, &bytes[position * sizeof instruction], sizeof instruction);
    if (!IsInRange(instruction, position)) {
      throw std::invalid_argument("instruction " + std::to_string(position) + " of a serialized program is malformed");
    }
    out.Append(instruction);
  }
}

}  // namespace npukit::vm
