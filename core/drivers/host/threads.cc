#include "core/drivers/host/threads.h"

#include <pthread.h>
#include <sched.h>

#include "core/vm/float_mode.h"

namespace npukit::host {
namespace {

cpu_set_t chosen_cores;

}  // namespace

void ChooseCores(std::span<const uint32_t> cores) {
  CPU_ZERO(&chosen_cores);
  for (const uint32_t core : cores) {
    CPU_SET(core, &chosen_cores);
  }
}

std::thread StartThread(const char* name, std::function<void()> body) {
  std::thread thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    const vm::DefaultFloatMode mode;
    body();
  });
  // If the cores have been taken from the process since, this fails, and the thread stays where it is.
  if (CPU_COUNT(&chosen_cores) > 0) {
    pthread_setaffinity_np(thread.native_handle(), sizeof chosen_cores, &chosen_cores);
  }
  return thread;
}

}  // namespace npukit::host
