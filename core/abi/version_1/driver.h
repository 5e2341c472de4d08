/* Version 1 of driver.h, without its comments. Drivers that were built against this load in every later release. */
#ifndef NPUKIT_DRIVER_H_
#define NPUKIT_DRIVER_H_
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif
#define NPUKIT_ABI_VERSION 1
typedef enum npukit_code {
  NPUKIT_OK = 0,
  NPUKIT_DECLINED = 1,
  NPUKIT_OUT_OF_MEMORY = 2,
  NPUKIT_INVALID = 3,
  NPUKIT_DEVICE_LOST = 4
} npukit_code;
typedef struct npukit_status {
  int32_t code;
  const char* message;
} npukit_status;
typedef enum npukit_dtype {
  NPUKIT_BOOL = 0,
  NPUKIT_UINT8 = 1,
  NPUKIT_INT8 = 2,
  NPUKIT_INT16 = 3,
  NPUKIT_INT32 = 4,
  NPUKIT_INT64 = 5,
  NPUKIT_FLOAT16 = 6,
  NPUKIT_BFLOAT16 = 7,
  NPUKIT_FLOAT32 = 8,
  NPUKIT_FLOAT64 = 9,
  NPUKIT_DTYPE_COUNT
} npukit_dtype;
typedef struct npukit_allocation npukit_allocation;
typedef struct npukit_stream npukit_stream;
typedef struct npukit_event npukit_event;
typedef struct npukit_executable npukit_executable;
typedef struct npukit_plan npukit_plan;
typedef struct npukit_options {
  uint32_t struct_size;
  uint32_t devices;
  uint32_t threads;
  uint32_t always_queue;
} npukit_options;
typedef struct npukit_device_info {
  uint32_t struct_size;
  uint32_t compute_units;
  char name[64];
  uint64_t total_memory;
  uint64_t largest_allocation;
  uint64_t alignment;
  uint32_t dtypes;
  uint32_t host_addressable;
} npukit_device_info;
enum { NPUKIT_READ = 1, NPUKIT_WRITE = 2 };
typedef struct npukit_buffer {
  npukit_allocation* allocation;
  uint64_t offset;
  uint64_t extent;
  uint32_t access;
  uint32_t reserved;
} npukit_buffer;
typedef union npukit_scalar {
  int64_t i;
  float f32;
  double f64;
} npukit_scalar;
typedef enum npukit_fault_kind {
  NPUKIT_NO_FAULT = 0,
  NPUKIT_FAULT_INDEX = 1,
  NPUKIT_FAULT_BOUNDS = 2,
  NPUKIT_FAULT_DIVISION = 3,
  NPUKIT_FAULT_ASSERTION = 4,
  NPUKIT_FAULT_FAILED = 5
} npukit_fault_kind;
typedef struct npukit_fault {
  uint32_t kind;
  uint32_t reserved;
  uint64_t launch_id;
  int64_t value;
  int64_t limit;
} npukit_fault;
#define NPUKIT_MAX_RANK 16
#define NPUKIT_MAX_BUFFERS 64
#define NPUKIT_MAX_MAPS 64
#define NPUKIT_MAX_SCALARS 128
#define NPUKIT_MAX_INSTRUCTIONS 4096
#define NPUKIT_NO_VALUE 0xFFFF
typedef enum npukit_scope { NPUKIT_UNIFORM = 0, NPUKIT_ROW = 1, NPUKIT_ELEMENT = 2 } npukit_scope;
typedef enum npukit_combine {
  NPUKIT_SUM = 0,
  NPUKIT_PRODUCT = 1,
  NPUKIT_LEAST = 2,
  NPUKIT_GREATEST = 3,
  NPUKIT_PARITY = 4
} npukit_combine;
typedef enum npukit_opcode {
  NPUKIT_OP_CONSTANT = 0,
  NPUKIT_OP_SCALAR = 1,
  NPUKIT_OP_INDEX = 2,
  NPUKIT_OP_LOAD = 3,
  NPUKIT_OP_STORE = 4,
  NPUKIT_OP_ATOMIC = 5,
  NPUKIT_OP_CHECK_INDEX = 6,
  NPUKIT_OP_ASSERT = 7,
  NPUKIT_OP_CAST = 8,
  NPUKIT_OP_BITCAST = 9,
  NPUKIT_OP_NEG = 10,
  NPUKIT_OP_ABS = 11,
  NPUKIT_OP_ADD = 12,
  NPUKIT_OP_SUB = 13,
  NPUKIT_OP_MUL = 14,
  NPUKIT_OP_DIV = 15,
  NPUKIT_OP_REM = 16,
  NPUKIT_OP_POW = 17,
  NPUKIT_OP_FMA = 18,
  NPUKIT_OP_MIN = 19,
  NPUKIT_OP_MAX = 20,
  NPUKIT_OP_EQ = 21,
  NPUKIT_OP_NE = 22,
  NPUKIT_OP_LT = 23,
  NPUKIT_OP_LE = 24,
  NPUKIT_OP_SELECT = 25,
  NPUKIT_OP_NOT = 26,
  NPUKIT_OP_AND = 27,
  NPUKIT_OP_OR = 28,
  NPUKIT_OP_XOR = 29,
  NPUKIT_OP_SHL = 30,
  NPUKIT_OP_SHR = 31,
  NPUKIT_OP_FLOOR = 32,
  NPUKIT_OP_CEIL = 33,
  NPUKIT_OP_TRUNC = 34,
  NPUKIT_OP_ROUND = 35,
  NPUKIT_OP_SQRT = 36,
  NPUKIT_OP_EXP = 37,
  NPUKIT_OP_EXP2 = 38,
  NPUKIT_OP_EXPM1 = 39,
  NPUKIT_OP_LOG = 40,
  NPUKIT_OP_LOG2 = 41,
  NPUKIT_OP_LOG10 = 42,
  NPUKIT_OP_LOG1P = 43,
  NPUKIT_OP_SIN = 44,
  NPUKIT_OP_COS = 45,
  NPUKIT_OP_TAN = 46,
  NPUKIT_OP_ASIN = 47,
  NPUKIT_OP_ACOS = 48,
  NPUKIT_OP_ATAN = 49,
  NPUKIT_OP_SINH = 50,
  NPUKIT_OP_COSH = 51,
  NPUKIT_OP_TANH = 52,
  NPUKIT_OP_ASINH = 53,
  NPUKIT_OP_ACOSH = 54,
  NPUKIT_OP_ATANH = 55,
  NPUKIT_OP_ERF = 56,
  NPUKIT_OP_ERFC = 57,
  NPUKIT_OP_LGAMMA = 58,
  NPUKIT_OP_ATAN2 = 59,
  NPUKIT_OP_HYPOT = 60,
  NPUKIT_OP_COPYSIGN = 61,
  NPUKIT_OP_REDUCE = 62,
  NPUKIT_OP_ARG_REDUCE = 63,
  NPUKIT_OP_WELFORD = 64,
  NPUKIT_OP_SCAN = 65,
  NPUKIT_OP_PHILOX = 66,
  NPUKIT_OPCODE_COUNT
} npukit_opcode;
typedef struct npukit_instruction {
  uint8_t opcode;
  uint8_t dtype;
  uint8_t scope;
  uint8_t mode;
  uint16_t phase;
  uint16_t slot;
  uint16_t map;
  uint16_t args[3];
  npukit_scalar immediate;
} npukit_instruction;
typedef struct npukit_program {
  uint32_t struct_size;
  uint32_t instruction_count;
  const npukit_instruction* instructions;
  uint32_t buffer_count;
  uint32_t map_count;
  uint32_t scalar_count;
  uint32_t reserved;
} npukit_program;
typedef struct npukit_launch {
  uint32_t struct_size;
  uint16_t parallel_rank;
  uint16_t rank;
  uint64_t id;
  const int64_t* sizes;
  const int64_t* maps;
  const npukit_buffer* buffers;
  const npukit_scalar* scalars;
} npukit_launch;
typedef struct npukit_traits {
  uint32_t struct_size;
  uint32_t nondeterministic;
  uint64_t workspace_size;
} npukit_traits;
typedef enum npukit_epilogue {
  NPUKIT_EPILOGUE_NONE = 0,
  NPUKIT_EPILOGUE_RELU = 1,
  NPUKIT_EPILOGUE_GELU = 2
} npukit_epilogue;
typedef struct npukit_operand {
  int32_t dtype;
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides;
} npukit_operand;
typedef struct npukit_attribute {
  const char* name;
  uint64_t count;
  const npukit_scalar* values;
} npukit_attribute;
typedef struct npukit_kernel {
  uint32_t struct_size;
  uint32_t version;
  const char* name;
  uint32_t operand_count;
  uint32_t attribute_count;
  const npukit_operand* operands;
  const npukit_attribute* attributes;
} npukit_kernel;
typedef struct npukit_kernel_launch {
  uint32_t struct_size;
  uint32_t scalar_count;
  uint64_t id;
  const npukit_buffer* buffers;
  const npukit_scalar* scalars;
  npukit_buffer workspace;
} npukit_kernel_launch;
typedef struct npukit_driver {
  uint32_t struct_size;
  uint32_t abi_version;
  const char* name;
  npukit_status (*open)(const npukit_options* options, uint32_t* out_device_count);
  void (*close)(void);
  npukit_status (*describe_device)(uint32_t device, npukit_device_info* out_info);
  npukit_status (*allocate)(uint32_t device, uint64_t size, npukit_allocation** out_allocation, void** out_address);
  void (*deallocate)(npukit_allocation* allocation);
  npukit_status (*allocate_pinned)(uint64_t size, void** out_address);
  void (*deallocate_pinned)(void* address, uint64_t size);
  npukit_status (*create_stream)(uint32_t device, int32_t priority, npukit_stream** out_stream);
  void (*destroy_stream)(npukit_stream* stream);
  npukit_status (*query_stream)(npukit_stream* stream, int32_t* out_done);
  npukit_status (*synchronize_stream)(npukit_stream* stream);
  npukit_status (*copy_to_device)(npukit_stream* stream, npukit_allocation* target, uint64_t offset, const void* source,
                                  uint64_t size, int32_t pinned);
  npukit_status (*copy_to_host)(npukit_stream* stream, void* target, npukit_allocation* source, uint64_t offset,
                                uint64_t size);
  npukit_status (*copy_on_device)(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset,
                                  npukit_allocation* source, uint64_t source_offset, uint64_t size);
  npukit_status (*create_event)(uint32_t device, npukit_event** out_event);
  void (*destroy_event)(npukit_event* event);
  npukit_status (*record_event)(npukit_stream* stream, npukit_event* event);
  npukit_status (*arm_event)(npukit_event* event);
  npukit_status (*signal_event)(npukit_event* event);
  npukit_status (*wait_event)(npukit_stream* stream, npukit_event* event);
  npukit_status (*query_event)(npukit_event* event, int32_t* out_done);
  npukit_status (*synchronize_event)(npukit_event* event);
  npukit_status (*event_time)(npukit_event* event, uint64_t* out_nanoseconds);
  const void* (*get_extension)(const char* name);
  npukit_status (*take_fault)(uint32_t device, npukit_fault* out_fault);
  npukit_status (*load_program)(uint32_t device, const npukit_program* program, npukit_executable** out_executable,
                                npukit_traits* out_traits);
  void (*unload_program)(npukit_executable* executable);
  npukit_status (*launch_program)(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch);
  npukit_status (*prepare_kernel)(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan,
                                  npukit_traits* out_traits);
  void (*destroy_plan)(npukit_plan* plan);
  npukit_status (*launch_kernel)(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch);
} npukit_driver;
typedef struct npukit_sharing {
  uint32_t struct_size;
  uint32_t reserved;
  npukit_status (*allocate_shared)(uint32_t device, uint64_t size, int32_t* out_descriptor,
                                   npukit_allocation** out_allocation, void** out_address);
  npukit_status (*open_shared)(uint32_t device, uint64_t size, int32_t descriptor, npukit_allocation** out_allocation,
                               void** out_address);
} npukit_sharing;
#define NPUKIT_GROUP_ID_SIZE 128
typedef struct npukit_communicator npukit_communicator;
typedef enum npukit_collective_kind {
  NPUKIT_ALL_REDUCE = 0,
  NPUKIT_ALL_GATHER = 1,
  NPUKIT_REDUCE_SCATTER = 2,
  NPUKIT_BROADCAST = 3
} npukit_collective_kind;
typedef struct npukit_collective {
  uint32_t struct_size;
  uint32_t kind;
  uint32_t dtype;
  uint32_t combine;
  uint32_t average;
  uint32_t root;
  uint64_t id;
  npukit_buffer input, output;
} npukit_collective;
typedef struct npukit_collectives {
  uint32_t struct_size;
  uint32_t reserved;
  npukit_status (*create_group_id)(uint8_t* out_id);
  npukit_status (*join)(uint32_t device, const uint8_t* id, uint32_t rank, uint32_t size,
                        npukit_communicator** out_communicator);
  void (*leave)(npukit_communicator* communicator);
  void (*abort)(npukit_communicator* communicator);
  int32_t (*supports)(npukit_communicator* communicator, const npukit_collective* collective);
  npukit_status (*launch_collective)(npukit_stream* stream, npukit_communicator* communicator,
                                     const npukit_collective* collective);
} npukit_collectives;
__attribute__((visibility("default"))) const npukit_driver* npukit_get_driver(void);
#ifdef __cplusplus
}
#endif
#endif
