/* The host driver, at HOST_DRIVER, with collectives of float32 that go through files in FOLDER. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/abi/driver.h"

struct npukit_communicator {
  char id[NPUKIT_GROUP_ID_SIZE];
  uint32_t rank, size, calls;
  _Atomic int aborted;
};

static npukit_driver table;
static const npukit_status kOk = {NPUKIT_OK, NULL};

static npukit_status create_group_id(uint8_t* out_id) {
  static int groups;
  snprintf((char*)out_id, NPUKIT_GROUP_ID_SIZE, "%d.%d", getpid(), groups++);
  return kOk;
}

static npukit_status join(uint32_t device, const uint8_t* id, uint32_t rank, uint32_t size, npukit_communicator** out) {
  (void)device;
  *out = calloc(1, sizeof **out);
  memcpy((*out)->id, id, NPUKIT_GROUP_ID_SIZE);
  (*out)->rank = rank;
  (*out)->size = size;
  return kOk;
}

static void leave(npukit_communicator* group) { free(group); }
static void abort_group(npukit_communicator* group) { group->aborted = 1; }

static int32_t supports(npukit_communicator* group, const npukit_collective* call) {
  (void)group;
  return call->dtype == NPUKIT_FLOAT32 && call->combine == NPUKIT_SUM;
}

static FILE* open_part(const npukit_communicator* group, uint32_t rank, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.%u.%u", getenv("FOLDER"), group->id, group->calls, rank);
  return fopen(path, mode);
}

static void read_part(const npukit_communicator* group, uint32_t rank, float* values, size_t count) {
  for (size_t found = 0; found != count && !group->aborted; usleep(1000)) {
    FILE* file = open_part(group, rank, "rb");
    if (file) found = fread(values, sizeof *values, count, file), fclose(file);
  }
}

/* It does all its work before it returns, as a driver may. */
static npukit_status launch_collective(npukit_stream* stream, npukit_communicator* group,
                                       const npukit_collective* call) {
  const size_t inputs = call->input.extent / sizeof(float), outputs = call->output.extent / sizeof(float);
  float *input = calloc(inputs, sizeof *input), *output = calloc(outputs, sizeof *output);
  table.copy_to_host(stream, input, call->input.allocation, call->input.offset, call->input.extent);
  table.synchronize_stream(stream);
  FILE* file = open_part(group, group->rank, "wb");
  fwrite(input, sizeof *input, inputs, file);
  fclose(file);
  for (uint32_t rank = 0; rank < group->size; ++rank) {
    read_part(group, rank, input, inputs);
    if (call->kind == NPUKIT_BROADCAST && rank != call->root) continue;
    const float* terms = input + (call->kind == NPUKIT_REDUCE_SCATTER ? group->rank * outputs : 0);
    float* sums = output + (call->kind == NPUKIT_ALL_GATHER ? rank * inputs : 0);
    for (size_t i = 0; i < inputs && i < outputs; ++i) sums[i] += terms[i] / (call->average ? group->size : 1);
  }
  ++group->calls;
  table.copy_to_device(stream, call->output.allocation, call->output.offset, output, call->output.extent, 0);
  free(input);
  free(output);
  return kOk;
}

static const void* get_extension(const char* name) {
  static const npukit_collectives collectives = {sizeof collectives, 0,        create_group_id,  join, leave,
                                                 abort_group,        supports, launch_collective};
  return strcmp(name, "collectives") ? NULL : &collectives;
}

const npukit_driver* npukit_get_driver(void) {
  const npukit_driver* (*get_host)(void);
  *(void**)&get_host = dlsym(dlopen(getenv("HOST_DRIVER"), RTLD_NOW), "npukit_get_driver");
  table = *get_host();
  table.get_extension = get_extension;
  return &table;
}
