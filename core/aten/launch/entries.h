// What the generated dispatcher entries use. There are hundreds of entries, so what they share is compiled once for
// each signature or type, and never inlined.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/boxing/impl/boxing.h>
#include <ATen/core/dispatch/CppSignature.h>
#include <ATen/core/op_registration/adaption.h>

#include "core/aten/launch/fallback.h"
#include "core/aten/launch/pointwise.h"
#include "core/aten/launch/rowwise.h"
#include "core/aten/launch/structured.h"

namespace npukit::aten {

// Refers to an entry's argument, which is boxed only if the op falls back.
class Argument {
 public:
  template <class Type>
  Argument(const Type& value)
      : value_(&value), box_([](const void* value) { return c10::IValue(*static_cast<const Type*>(value)); }) {}

  c10::IValue Box() const { return box_(value_); }

 private:
  const void* value_;
  c10::IValue (*box_)(const void*);
};

// For a `catch (...)` around an op: falls back if the op was declined, and throws anything else on as torch's error.
Stack RecoverBoxed(const char* op, const char* overload, std::initializer_list<Argument> arguments);

template <class Result>
[[gnu::noinline, gnu::cold]] Result Recover(const char* op, const char* overload,
                                            std::initializer_list<Argument> arguments) {
  Stack results = RecoverBoxed(op, overload, arguments);
  if constexpr (!std::is_void_v<Result>) {
    return c10::impl::PopResult<Result>::call(results);
  }
}

// torch::Library::impl would also compile code that infers a schema. The dispatcher checks the signature without it.
void RegisterKernel(const char* op, const char* overload, c10::KernelFunction kernel,
                    c10::impl::CppSignature signature);

template <class Function>
[[gnu::noinline, gnu::cold]] void RegisterEntry(const char* op, const char* overload, Function* entry) {
  RegisterKernel(op, overload, c10::KernelFunction::makeFromUnboxedRuntimeFunction(entry),
                 c10::impl::CppSignature::make<Function>());
}

}  // namespace npukit::aten
