#pragma once

#include "core/conformance/session.h"

namespace npukit::conformance {

struct Check {
  std::string name;  // GROUP.NAME
  int tier;
  std::function<void(Session&)> run;
};

using Checks = std::vector<Check>;

// Nothing of the driver's can be used after the last of these, which closes it.
const Checks& AllChecks();

void AddMemoryChecks(Checks& checks);
void AddStreamChecks(Checks& checks);
void AddInstructionChecks(Checks& checks);
void AddRandomPrograms(Checks& checks);
void AddKernelChecks(Checks& checks);
// The group "additions": what driver.h has gained since its first release.
void AddExtensionChecks(Checks& checks);
void AddBindingChecks(Checks& checks);  // Repeats some of the earlier checks.
void AddGraphChecks(Checks& checks);
void AddClosingCheck(Checks& checks);

struct Verdict {
  std::string outcome;          // "passed", "failed", or "declined" if the driver took none of it.
  std::string text;             // Why it failed, or the first reason for declining a part.
  int taken = 0, declined = 0;  // Cases: launches of programs or of named kernels.
};

Verdict Run(const Check& check, const npukit_driver& driver, const Options& options);

}  // namespace npukit::conformance
