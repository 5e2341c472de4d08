// A program together with its launch and its memory, for tests and the conformance suite.
#pragma once

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "core/vm/builder.h"
#include "core/vm/interpreter.h"

namespace npukit::vm {

using Numbers = std::vector<int64_t>;

struct Trial {
  // Each buffer is a heap block of its exact size, so that ASan sees any access past it.
  using Memory = std::vector<std::vector<std::byte>>;

  Trial(Numbers parallel, const Numbers& reduced = {}) : sizes(std::move(parallel)), parallel_rank(sizes.size()) {
    sizes.insert(sizes.end(), reduced.begin(), reduced.end());
  }

  int AddMap(const Numbers& strides, int64_t offset = 0) {
    maps.push_back(offset);
    maps.insert(maps.end(), strides.begin(), strides.end());
    return maps.size() / (sizes.size() + 1) - 1;
  }

  Access AddBuffer(DType dtype, size_t count, const Numbers& strides, int64_t offset = 0) {
    memory.emplace_back(count * SizeOf(dtype));
    dtypes.push_back(dtype);
    buffers.push_back({nullptr, 0, memory.back().size(), NPUKIT_READ | NPUKIT_WRITE, 0});
    const bool element = std::any_of(strides.begin() + parallel_rank, strides.end(), [](int64_t s) { return s != 0; });
    return {int(memory.size()) - 1, AddMap(strides, offset), dtype, element ? NPUKIT_ELEMENT : NPUKIT_ROW};
  }

  Access AddInput(DType dtype, const std::vector<double>& values, const Numbers& strides) {
    const Access access = AddBuffer(dtype, values.size(), strides);
    for (size_t i = 0; i < values.size(); ++i) Set(access.buffer, i, Cast({.f64 = values[i]}, NPUKIT_FLOAT64, dtype));
    return access;
  }

  void Set(int buffer, size_t i, Scalar value) {
    WriteElement(dtypes[buffer], value, &memory[buffer][i * SizeOf(dtypes[buffer])]);
  }

  std::vector<double> Values(const Memory& from, int buffer) const {
    std::vector<double> values;
    const DType dtype = dtypes[buffer];
    for (size_t at = 0; at < from[buffer].size(); at += SizeOf(dtype)) {
      values.push_back(AsDouble(ValueType(dtype), ReadElement(dtype, &from[buffer][at])));
    }
    return values;
  }

  npukit_launch launch() const {
    return {sizeof(npukit_launch), uint16_t(parallel_rank), uint16_t(sizes.size()), 7, sizes.data(),
            maps.data(),           buffers.data(),          scalars.data()};
  }

  // Runs the reference interpreter on a copy of the memory.
  std::pair<Memory, npukit_fault> Reference(const npukit_program& program) const {
    for (const std::string& error : {Verify(program), Verify(program, launch())}) {
      if (!error.empty()) throw std::logic_error(error);
    }
    Memory result = memory;
    std::vector<std::byte*> addresses;
    for (auto& buffer : result) addresses.push_back(buffer.data());
    const npukit_fault fault = Interpret(program, launch(), addresses.data());
    return {std::move(result), fault};
  }
  std::pair<Memory, npukit_fault> Reference() const { return Reference(code.program()); }

  Builder code;
  Numbers sizes, maps;
  size_t parallel_rank;
  Memory memory;
  std::vector<DType> dtypes;
  std::vector<npukit_buffer> buffers;
  std::vector<Scalar> scalars;
};

}  // namespace npukit::vm
