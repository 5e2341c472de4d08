// Vector code, assembled for AVX2 or AVX-512.
#pragma once

#include "core/drivers/host/chains/vector_code.h"

namespace npukit::host {

// Whether the system lets this process run code that it has written.
bool MayGenerateCode();

struct RowOperand {
  const void* data;
  int64_t row_step;  // In bytes.
};

class MachineCode {
 public:
  MachineCode(const VectorCode& code, int operand_count);
  MachineCode(const MachineCode&) = delete;
  ~MachineCode();

  // Touches nothing past the end of a row, and spoils `operands`. AVX2 cannot mask an access to a narrow dtype, so
  // with one the length must be a multiple of its lanes.
  void Run(RowOperand* operands, int64_t rows, int64_t length) const {
    reinterpret_cast<void (*)(RowOperand*, int64_t, int64_t)>(pages_)(operands, rows, length);
  }

 private:
  void* pages_;
  size_t size_;
};

}  // namespace npukit::host
