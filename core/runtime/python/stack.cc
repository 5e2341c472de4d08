#include "core/runtime/python/stack.h"

#include <nanobind/nanobind.h>

#include <unordered_map>

namespace nb = nanobind;

namespace npukit::runtime {
namespace {

std::string Text(PyObject* string) {
  return nb::steal<nb::bytes>(PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace")).c_str();
}

// The GIL guards it. The code objects are kept, so that their addresses stay theirs.
const Function* FunctionOf(PyCodeObject* code) {
  static auto& known = *new std::unordered_map<PyCodeObject*, Function>;
  const auto [entry, is_new] = known.try_emplace(code);
  if (is_new) Py_INCREF(code), entry->second = {Text(code->co_filename), Text(code->co_name)};
  return &entry->second;
}

}  // namespace

CallStack PythonStack() {
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return {};
  const nb::gil_scoped_acquire gil;
  const bool collects = PyGC_Disable();  // A collection could run any code, in the middle of a launch.
  CallStack stack;
  for (PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get()); frame;) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    stack.push_back({FunctionOf(code), PyFrame_GetLineNumber(frame)});
    Py_DECREF(code);
    Py_SETREF(frame, PyFrame_GetBack(frame));
  }
  if (collects) PyGC_Enable();
  return stack;
}

}  // namespace npukit::runtime
