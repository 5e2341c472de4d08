// Entry point of every doctest_test.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

int main(int argc, char** argv) {
  doctest::Context context(argc, argv);
  if (const char* filter = std::getenv("TESTBRIDGE_TEST_ONLY")) context.addFilter("test-case", filter);
  const char* report = std::getenv("XML_OUTPUT_FILE");
  if (!report) return context.run();
  // There is one output, so the report doubles as the log.
  context.setOption("reporters", "junit");
  context.setOption("out", report);
  const int status = context.run();
  if (status != 0) std::cout << std::ifstream(report).rdbuf();
  return status;
}
