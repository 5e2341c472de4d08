// What prebuilt libraries import from a libstdc++ or libgcc newer than GCC 8's. vendor_library.py points them here.
#include <exception>
#include <new>

#pragma GCC visibility push(default)
extern "C" {
[[noreturn]] void NpukitCallTerminate(void* exception);
[[noreturn]] void NpukitThrowBadArrayNewLength();
void NpukitRetainException(const std::exception_ptr* pointer);
void NpukitReleaseException(std::exception_ptr* pointer);
double NpukitWidenHalf(_Float16 value);
}
#pragma GCC visibility pop

void NpukitCallTerminate(void* /*exception*/) { std::terminate(); }

void NpukitThrowBadArrayNewLength() { throw std::bad_array_new_length(); }

void NpukitRetainException(const std::exception_ptr* pointer) {
  // A copy that is never destroyed holds the reference.
  alignas(std::exception_ptr) unsigned char storage[sizeof(std::exception_ptr)];
  new (storage) std::exception_ptr(*pointer);
}

void NpukitReleaseException(std::exception_ptr* pointer) { *pointer = nullptr; }

double NpukitWidenHalf(_Float16 value) { return value; }
