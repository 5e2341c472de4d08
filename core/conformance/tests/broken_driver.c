/* The example driver, with the defect that DEFECT names. */
#define EXTENDS_LIBRARY
#include "library_driver.c"

static int has(const char* defect) { return !strcmp(getenv("DEFECT"), defect); }

static npukit_status broken_open(const npukit_options* options, uint32_t* out_count) {
  if (has("crashes on open")) abort();
  return has("does not open") ? (npukit_status){NPUKIT_DEVICE_LOST, "no card \xff found"}
                              : open_driver(options, out_count);
}

static npukit_status broken_copy(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset,
                                 npukit_allocation* source, uint64_t source_offset, uint64_t size) {
  const npukit_status status =
      copy_on_device(stream, target, target_offset, source, has("ignores an offset") ? 0 : source_offset, size);
  return has("hides bad ranges") ? ok : status;
}

static npukit_status broken_wait(npukit_stream* stream, npukit_event* event) {
  return has("does not wait") ? ok : wait_event(stream, event);
}

static npukit_status broken_load(uint32_t device, const npukit_program* program, npukit_executable** out_executable,
                                 npukit_traits* out_traits) {
  return has("declines every program") ? declined("no") : load_program(device, program, out_executable, out_traits);
}

static npukit_status broken_launch(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  const npukit_status status = launch_program(stream, executable, launch);
  if (executable->kernel != sqrt_f32 || status.code != NPUKIT_OK) return status;
  const npukit_buffer *in = &launch->buffers[executable->code[0].slot],
                      *out = &launch->buffers[executable->code[2].slot];
  if (has("crashes")) *(volatile int*)NULL = 0;
  while (has("hangs")) sleep(1);
  if (has("overruns")) ++start_of(out)[out->extent];
  if (has("writes its input")) ++*start_of(in);
  for (uint64_t i = 0; has("is wrong above 100") && i < out->extent / sizeof(float); ++i) {
    if (((float*)start_of(out))[i] > 100) ((float*)start_of(out))[i] = 100;
  }
  return status;
}

static npukit_status broken_prepare(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan,
                                    npukit_traits* out_traits) {
  npukit_kernel bare = *kernel;
  if (has("ignores attributes")) bare.attribute_count = 0;
  if (has("declines every kernel")) return declined("no");
  return prepare_kernel(device, &bare, out_plan, out_traits);
}

static npukit_status broken_launch_kernel(npukit_stream* stream, npukit_plan* plan,
                                          const npukit_kernel_launch* launch) {
  npukit_plan altered = *plan;
  if (has("ignores batch strides of whole tiles") && plan->m % 64 == 0 && plan->n % 64 == 0 && plan->k % 64 == 0)
    altered.strides[1][0] = plan->m * plan->k;
  return launch_kernel(stream, &altered, launch);
}

const npukit_driver* npukit_get_driver(void) {
  static npukit_driver broken;
  broken = library_table();
  broken.open = broken_open;
  broken.copy_on_device = broken_copy;
  broken.wait_event = broken_wait;
  broken.load_program = broken_load;
  broken.launch_kernel = broken_launch_kernel;
  broken.launch_program = broken_launch;
  broken.prepare_kernel = broken_prepare;
  return &broken;
}
