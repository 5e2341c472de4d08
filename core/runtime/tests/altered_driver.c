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

const npukit_driver* npukit_get_driver(void) {
  static npukit_driver table;
  const npukit_driver* (*get_host)(void);
  *(void**)&get_host = dlsym(dlopen(getenv("HOST_DRIVER"), RTLD_NOW), "npukit_get_driver");
  table = *get_host();
  const char* alteration = getenv("ALTERATION");
  if (!strcmp(alteration, "too-new")) table.abi_version = NPUKIT_ABI_VERSION + 1;
  if (!strcmp(alteration, "short")) table.struct_size = offsetof(npukit_driver, get_extension);
  if (!strcmp(alteration, "incomplete")) table.allocate = NULL, table.launch_program = NULL;
  if (!strcmp(alteration, "no-peers")) table.copy_on_device = decline_copy;
  return &table;
}
