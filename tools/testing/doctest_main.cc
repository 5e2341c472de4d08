// Entry point of every doctest_test.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

int main(int argc, char** argv) {
  doctest::Context context(argc, argv);
  const char* filter = std::getenv("TESTBRIDGE_TEST_ONLY");
  if (filter) context.addFilter("test-case", filter);
  const char* report = std::getenv("XML_OUTPUT_FILE");
  if (!report) return context.run();
  // There is one output, so the report doubles as the log.
  context.setOption("reporters", "junit");
  context.setOption("out", report);
  const int status = context.run();
  std::ostringstream text;
  text << std::ifstream(report).rdbuf();
  if (status != 0) std::cout << text.str();
  // A --test_filter may well match nothing in one target of many, but a target's own arguments must select something.
  if (!filter && text.str().find("<testcase") == std::string::npos) {
    std::cout << "No test case ran. Check the --test-suite in the target's args.\n";
    return EXIT_FAILURE;
  }
  return status;
}
