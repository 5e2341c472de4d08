#pragma once

// Marks what the one shared library with the runtime's state offers to the others.
#define NPUKIT_API __attribute__((visibility("default")))
