/* A layer of the OpenCL loader, for OPENCL_LAYERS. It prints the calls that tests count, as "spy: WHAT NUMBER", and
 * gives the platform the quirk that SPY_QUIRK names. CLBlast's calls go through it too. */
#include <CL/cl_layer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

enum { LARGE_BUFFER = 64 << 20 };

static const cl_icd_dispatch* below;

static int has(const char* quirk) { return getenv("SPY_QUIRK") && !strcmp(getenv("SPY_QUIRK"), quirk); }
static void note(const char* what, size_t number) { dprintf(fileno(stdout), "spy: %s %zu\n", what, number); }

static cl_program create_program(cl_context context, cl_uint count, const char** texts, const size_t* lengths,
                                 cl_int* code) {
  const char* refused = "#error no such luck\n";
  if (has("refuses programs")) return below->clCreateProgramWithSource(context, 1, &refused, NULL, code);
  return below->clCreateProgramWithSource(context, count, texts, lengths, code);
}

static cl_int get_device_info(cl_device_id device, cl_device_info key, size_t size, void* answer, size_t* out_size) {
  const cl_int code = below->clGetDeviceInfo(device, key, size, answer, out_size);
  if (code != CL_SUCCESS || !answer) return code;
  if (key == CL_DEVICE_MAX_PARAMETER_SIZE && has("takes few arguments")) *(size_t*)answer = 5 * sizeof(cl_mem);
  if (key == CL_DEVICE_ADDRESS_BITS && has("counts in 12 bits")) *(cl_uint*)answer = 12;
  return code;
}

/* Notes the place on its platform of each device. */
static cl_context create_context(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                                 void (*notify)(const char*, const void*, size_t, void*), void* data, cl_int* code) {
  cl_platform_id platform;
  cl_device_id all[16] = {0};
  below->clGetDeviceInfo(devices[0], CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
  below->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 16, all, NULL);
  note("context", count);
  for (size_t place = 0; place < 16; ++place) {
    if (all[place] == devices[0]) note("device", place);
  }
  return below->clCreateContext(properties, count, devices, notify, data, code);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void* contents, cl_int* code) {
  note("buffer", size);
  if (size >= LARGE_BUFFER && has("lacks resources at once")) {
    *code = CL_OUT_OF_RESOURCES;
    return NULL;
  }
  return below->clCreateBuffer(context, flags, size, contents, code);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                           const void* source, cl_uint count, const cl_event* events, cl_event* out_event) {
  size_t whole = 0;
  below->clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof whole, &whole, NULL);
  if (whole >= LARGE_BUFFER && has("lacks resources at first use")) return CL_OUT_OF_RESOURCES;
  return below->clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, source, count, events, out_event);
}

static cl_event create_user_event(cl_context context, cl_int* code) {
  note("user_event", 1);
  return below->clCreateUserEvent(context, code);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* offsets, const size_t* items,
                     const size_t* group, cl_uint count, const cl_event* events, cl_event* out_event) {
  note("launch", items[0]);
  if (has("drops launches")) return CL_SUCCESS;
  return below->clEnqueueNDRangeKernel(queue, kernel, rank, offsets, items, group, count, events, out_event);
}

EXPORTED cl_int clGetLayerInfo(cl_layer_info key, size_t size, void* answer, size_t* out_size) {
  if (key != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  if (answer && size >= sizeof(cl_layer_api_version)) *(cl_layer_api_version*)answer = CL_LAYER_API_VERSION_100;
  if (out_size) *out_size = sizeof(cl_layer_api_version);
  return CL_SUCCESS;
}

EXPORTED cl_int clInitLayer(cl_uint count, const cl_icd_dispatch* target, cl_uint* out_count,
                            const cl_icd_dispatch** out_table) {
  static cl_icd_dispatch table; /* The loader fills in the other entries. */
  below = target;
  table.clCreateProgramWithSource = create_program;
  table.clGetDeviceInfo = get_device_info;
  table.clCreateContext = create_context;
  table.clCreateBuffer = create_buffer;
  table.clEnqueueWriteBuffer = write_buffer;
  table.clCreateUserEvent = create_user_event;
  table.clEnqueueNDRangeKernel = launch;
  *out_table = &table;
  *out_count = sizeof table / sizeof(void*);
  if (*out_count > count) *out_count = count;
  return CL_SUCCESS;
}
