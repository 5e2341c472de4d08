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

static npukit_status load_single_instructions(uint32_t device, const npukit_program* program, npukit_executable** out,
                                              npukit_traits* traits) {
  int work = 0;
  for (uint32_t i = 0; i < program->instruction_count; ++i)
    work += program->instructions[i].opcode >= NPUKIT_OP_CHECK_INDEX;
  return work > 1 ? (npukit_status){NPUKIT_DECLINED, "it is too long"}
                  : host->load_program(device, program, out, traits);
}

static npukit_status load_without_exp(uint32_t device, const npukit_program* program, npukit_executable** out,
                                      npukit_traits* traits) {
  for (uint32_t i = 0; i < program->instruction_count; ++i) {
    if (program->instructions[i].opcode == NPUKIT_OP_EXP) return (npukit_status){NPUKIT_DECLINED, "it has no exp"};
  }
  return host->load_program(device, program, out, traits);
}

static npukit_status load_adding_for_subtracting(uint32_t device, const npukit_program* program,
                                                 npukit_executable** out, npukit_traits* traits) {
  npukit_instruction code[NPUKIT_MAX_INSTRUCTIONS];
  npukit_program wrong = *program;
  for (uint32_t i = 0; i < program->instruction_count; ++i) {
    if ((code[i] = program->instructions[i]).opcode == NPUKIT_OP_SUB) code[i].opcode = NPUKIT_OP_ADD;
  }
  wrong.instructions = code;
  return host->load_program(device, &wrong, out, traits);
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
  if (!strcmp(alteration, "no-extensions")) table.get_extension = NULL;
  if (!strcmp(alteration, "no-peers")) table.copy_on_device = decline_copy;
  if (!strcmp(alteration, "no-fusion")) table.load_program = load_single_instructions;
  if (!strcmp(alteration, "no-exp")) table.load_program = load_without_exp;
  if (!strcmp(alteration, "wrong-sub")) table.load_program = load_adding_for_subtracting;
  return &table;
}
