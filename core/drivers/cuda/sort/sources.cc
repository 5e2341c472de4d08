#include "core/drivers/cuda/sort/sources.h"

#include <bit>

namespace npukit::cuda::sort {
namespace {

constexpr const char* kNetworkText =
#include "core/drivers/cuda/sort/network_text.inc"
    ;

constexpr const char* kRadixText =
#include "core/drivers/cuda/sort/radix_text.inc"
    ;

std::string DefineBits(int element_size) {
  constexpr const char* kTypes[] = {"char", "short", "int", "long long"};
  return std::string("using Bits = unsigned ") + kTypes[std::countr_zero(unsigned(element_size))] + ";\n";
}

}  // namespace

std::string NetworkSource(int element_size) { return DefineBits(element_size) + kNetworkText; }

std::string RadixSource(int element_size) { return DefineBits(element_size) + kRadixText; }

}  // namespace npukit::cuda::sort
