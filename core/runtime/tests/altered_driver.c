/* The host driver, at HOST_DRIVER, with the change to its table that ALTERATION names. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "core/abi/driver.h"

static npukit_status decline_copy(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset,
                                  npukit_allocation* source, uint64_t source_offset, uint64_t size) {
  (void)stream, (void)target, (void)target_offset, (void)source, (void)source_offset, (void)size;
  return (npukit_status){NPUKIT_DECLINED, "no peer access"};
}

static const npukit_driver* host;

/* Takes what an eager op needs, and declines what a compiler fuses. */
static npukit_status load_eager_programs(uint32_t device, const npukit_program* program, npukit_executable** out,
                                         npukit_traits* traits) {
  int costly = 0;
  for (uint32_t i = 0; i < program->instruction_count; ++i) {
    costly += program->instructions[i].opcode == NPUKIT_OP_EXP || program->instructions[i].opcode == NPUKIT_OP_PHILOX;
  }
  if (costly > 1 && program->scalar_count == 0) return (npukit_status){NPUKIT_DECLINED, "it is too long"};
  return host->load_program(device, program, out, traits);
}

const npukit_driver* npukit_get_driver(void) {
  static npukit_driver table;
  const npukit_driver* (*get_host)(void);
  *(void**)&get_host = dlsym(dlopen(getenv("HOST_DRIVER"), RTLD_NOW), "npukit_get_driver");
  table = *(host = get_host());
  const char* alteration = getenv("ALTERATION");
  if (!strcmp(alteration, "too-new")) table.abi_version = NPUKIT_ABI_VERSION + 1;
  if (!strcmp(alteration, "short")) table.struct_size = offsetof(npukit_driver, get_extension);
  if (!strcmp(alteration, "incomplete")) table.allocate = NULL, table.launch_program = NULL;
  if (!strcmp(alteration, "no-peers")) table.copy_on_device = decline_copy;
  if (!strcmp(alteration, "no-fusion")) table.load_program = load_eager_programs;
  return &table;
}
