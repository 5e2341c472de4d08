#include "core/aten/launch/entries.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace npukit::aten {

Stack RecoverBoxed(const char* op, const char* overload, std::initializer_list<Argument> arguments) {
  try {
    throw;
  } catch (const Declined& declined) {
    Stack boxed;
    for (const Argument& argument : arguments) {
      boxed.push_back(argument.Box());
    }
    return RunOnCpu(op, overload, declined.what(), std::move(boxed));
  } catch (const runtime::Error& error) {
    Rethrow(error);
  }
}

void RegisterKernel(const char* op, const char* overload, c10::KernelFunction kernel,
                    c10::impl::CppSignature signature) {
  // Never destroyed, so that ops work during exit too.
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  registrations.push_back(c10::Dispatcher::singleton().registerImpl(
      {op, overload}, c10::DispatchKey::PrivateUse1, std::move(kernel), signature, nullptr, "registered by npukit"));
}

}  // namespace npukit::aten
