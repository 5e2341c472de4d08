#include "core/conformance/checks.h"

namespace npukit::conformance {

const Checks& AllChecks() {
  static const Checks all = [] {
    Checks checks;
    for (const auto add : {AddMemoryChecks, AddStreamChecks, AddInstructionChecks, AddRandomPrograms, AddKernelChecks,
                           AddExtensionChecks, AddBindingChecks, AddGraphChecks, AddClosingCheck})
      add(checks);
    return checks;
  }();
  return all;
}

Verdict Run(const Check& check, const npukit_driver& driver, const Options& options) try {
  if (check.tier == 1 && !driver.load_program) return {"declined", "the driver has no load_program"};
  if (check.tier == 2 && !driver.prepare_kernel) return {"declined", "the driver has no prepare_kernel"};
  Session session(driver, options);
  check.run(session);
  if (session.passed == 0 && session.declined == 0 && session.lacks_dtype)
    return {"declined", "the device lacks a dtype"};
  const bool took_none = session.declined > 0 && session.passed == 0;
  return {took_none ? "declined" : "passed", session.refusal, session.passed, session.declined};
} catch (const Absence& absence) {
  return {"declined", absence.what()};
} catch (const Failure& failure) {
  return {"failed", failure.what()};
}

}  // namespace npukit::conformance
