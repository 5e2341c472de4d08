/* A driver for a chip that has only a library of kernels. Tier 0 is the template of `npukit new-driver`. Tier 1 takes
 * the programs that are one call of the library, and the runtime splits the others into those. Tier 2 is matmul. */
#define DRIVER_NAME "library"
#define EXTENDS_TEMPLATE
#include "driver.c"
#include "library.h"

static npukit_status declined(const char* reason) { return (npukit_status){NPUKIT_DECLINED, reason}; }
static char* start_of(const npukit_buffer* buffer) {
  return buffer->allocation ? buffer->allocation->bytes + buffer->offset : NULL;
}

/* ---- Tier 0: memory is a handle, and few dtypes compute. */

static npukit_status describe_chip(uint32_t device, npukit_device_info* info) {
  describe_device(device, info);
  info->dtypes = 1u << NPUKIT_BOOL | 1u << NPUKIT_INT32 | 1u << NPUKIT_INT64 | 1u << NPUKIT_FLOAT32;
  info->host_addressable = 0;
  return ok;
}

static npukit_status allocate_handle(uint32_t device, uint64_t size, npukit_allocation** out_allocation,
                                     void** out_address) {
  void* hidden;
  return allocate(device, size, out_allocation, &hidden);
}

/* ---- Tier 1 */

/* An instruction that the library has. `input` is the type of its last argument. */
typedef struct {
  uint8_t opcode, mode, input, output;
  chip_kernel* kernel;
} offer;

/* clang-format off */
#define OFFER(op, input, output, kernel) {NPUKIT_OP_##op, 0, NPUKIT_##input, NPUKIT_##output, kernel}
#define FOLD(mode, type, kernel) {NPUKIT_OP_REDUCE, NPUKIT_##mode, NPUKIT_##type, NPUKIT_##type, kernel}
#define FLOAT(op, kernel) OFFER(op, FLOAT32, FLOAT32, kernel)
#define NUMBERS(T, s) \
  OFFER(SCALAR, T, T, fill_##s), OFFER(NEG, T, T, neg_##s), OFFER(ADD, T, T, add_##s), OFFER(SUB, T, T, sub_##s), \
  OFFER(MUL, T, T, mul_##s), OFFER(FMA, T, T, fma_##s), OFFER(MAX, T, T, max_##s), OFFER(SELECT, T, T, select_##s), \
  OFFER(EQ, T, BOOL, eq_##s), OFFER(NE, T, BOOL, ne_##s), OFFER(LT, T, BOOL, lt_##s), OFFER(LE, T, BOOL, le_##s), \
  OFFER(CAST, BOOL, T, from_flag_##s), OFFER(CAST, T, BOOL, to_flag_##s), \
  FOLD(SUM, T, sum_##s), FOLD(LEAST, T, least_##s), FOLD(GREATEST, T, greatest_##s)

static const offer offers[] = {
    NUMBERS(FLOAT32, f32), NUMBERS(INT32, i32), NUMBERS(INT64, i64),
    FLOAT(DIV, div_f32), FLOAT(POW, pow_f32), FLOAT(ABS, abs_f32), FLOAT(SQRT, sqrt_f32), FLOAT(EXP, exp_f32),
    FLOAT(LOG, log_f32), FLOAT(SIN, sin_f32), FLOAT(COS, cos_f32), FLOAT(TANH, tanh_f32), FLOAT(ERF, erf_f32),
    OFFER(CAST, INT32, FLOAT32, i32_to_f32), OFFER(CAST, INT64, FLOAT32, i64_to_f32),
    OFFER(CAST, INT32, INT64, i32_to_i64), OFFER(CAST, INT64, INT32, i64_to_i32),
    OFFER(SCALAR, BOOL, BOOL, fill_flag), OFFER(NOT, BOOL, BOOL, not_flag), OFFER(AND, BOOL, BOOL, and_flag),
    OFFER(OR, BOOL, BOOL, or_flag), OFFER(EQ, BOOL, BOOL, eq_flag),
    FOLD(LEAST, BOOL, all_flag), FOLD(GREATEST, BOOL, any_flag),
};
/* clang-format on */

/* Up to three loads, the instruction, and a store. */
struct npukit_executable {
  chip_kernel* kernel;
  uint32_t loads;
  npukit_instruction code[5];
};

static int is_plain(const npukit_instruction* access, npukit_opcode opcode, npukit_scope scope) {
  return access->opcode == opcode && access->scope == scope && access->args[1] == NPUKIT_NO_VALUE &&
         access->args[2] == NPUKIT_NO_VALUE;
}

static npukit_status load_program(uint32_t device, const npukit_program* program, npukit_executable** out_executable,
                                  npukit_traits* out_traits) {
  const uint32_t loads = program->instruction_count - 2;
  if (loads > 3) return declined("it is not one instruction");
  const npukit_instruction *code = program->instructions, *work = &code[loads], *store = &code[loads + 1];
  const npukit_scope scope = work->opcode == NPUKIT_OP_REDUCE ? NPUKIT_ELEMENT : NPUKIT_ROW;
  int fits = is_plain(store, NPUKIT_OP_STORE, NPUKIT_ROW) && store->args[0] == loads && store->dtype == work->dtype;
  for (uint32_t i = 0; i < 3; ++i)
    fits &=
        i < loads ? is_plain(&code[i], NPUKIT_OP_LOAD, scope) && work->args[i] == i : work->args[i] == NPUKIT_NO_VALUE;
  if (!fits) return declined("it is not one instruction");

  for (const offer* it = offers; it < offers + sizeof offers / sizeof *offers; ++it) {
    if (it->opcode != work->opcode || it->mode != work->mode || it->output != work->dtype ||
        it->input != (loads ? work - 1 : work)->dtype)
      continue;
    if (!(*out_executable = malloc(sizeof **out_executable))) return no_memory;
    **out_executable = (npukit_executable){.kernel = it->kernel, .loads = loads};
    memcpy((*out_executable)->code, code, program->instruction_count * sizeof *code);
    return ok;
  }
  return declined("the library has no such kernel");
}

static void unload_program(npukit_executable* executable) { free(executable); }

/* Finds an access's first element. Returns whether the others follow it, in row-major order. */
static int locate(const npukit_instruction* access, const npukit_launch* launch, void** out_address) {
  const int64_t* map = launch->maps + access->map * (launch->rank + 1);
  const int size = access->dtype == NPUKIT_BOOL ? 1 : access->dtype == NPUKIT_INT64 ? 8 : 4;
  *out_address = start_of(&launch->buffers[access->slot]) + map[0] * size;
  int64_t step = 1;
  for (int d = (access->scope == NPUKIT_ROW ? launch->parallel_rank : launch->rank) - 1; d >= 0;
       step *= launch->sizes[d--]) {
    if (launch->sizes[d] > 1 && map[1 + d] != step) return 0;
  }
  return 1;
}

static npukit_status launch_program(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  const npukit_instruction* work = &executable->code[executable->loads];
  void *inputs[3] = {work->opcode == NPUKIT_OP_SCALAR ? (void*)&launch->scalars[work->slot] : NULL}, *out;
  int contiguous = locate(work + 1, launch, &out);
  for (uint32_t i = 0; i < executable->loads; ++i) contiguous &= locate(&executable->code[i], launch, &inputs[i]);
  if (!contiguous) return declined("the library takes contiguous arrays");
  int64_t rows = 1, length = 1;
  for (int d = 0; d < launch->rank; ++d) *(d < launch->parallel_rank ? &rows : &length) *= launch->sizes[d];
  executable->kernel(rows, length, out, inputs);
  return ok;
}

/* None of the library's kernels can fault. */
static npukit_status take_fault(uint32_t device, npukit_fault* out_fault) {
  out_fault->kind = NPUKIT_NO_FAULT;
  return ok;
}

/* ---- Tier 2 */

struct npukit_plan {
  int64_t batches, m, n, k, strides[4][3];
  float alpha, beta;
  uint32_t operands;
};

static npukit_status prepare_kernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan,
                                    npukit_traits* out_traits) {
  if (strcmp(kernel->name, "matmul") || kernel->version != 1) return declined("the library has only matmul");
  const npukit_operand* operands = kernel->operands;
  npukit_plan plan = {operands[0].sizes[0], operands[0].sizes[1], operands[0].sizes[2],
                      operands[1].sizes[2], .alpha = 1,           .beta = 1};
  for (const npukit_attribute* it = kernel->attributes; it < kernel->attributes + kernel->attribute_count; ++it) {
    if (strcmp(it->name, "alpha") && strcmp(it->name, "beta")) return declined("unknown attribute");
    *(strcmp(it->name, "alpha") ? &plan.beta : &plan.alpha) = it->values[0].f64;
  }
  for (const npukit_operand* it = operands; it < operands + kernel->operand_count && it->rank >= 0; ++it) {
    if (it->dtype != NPUKIT_FLOAT32 || (it->strides[1] > 1 && it->strides[2] > 1))
      return declined("gemm takes rows or columns of float32");
    memcpy(plan.strides[plan.operands++], it->strides, sizeof plan.strides[0]);
  }
  if (!(*out_plan = malloc(sizeof plan))) return no_memory;
  **out_plan = plan;
  return ok;
}

static void destroy_plan(npukit_plan* plan) { free(plan); }

static npukit_status launch_kernel(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  for (int64_t batch = 0; batch < plan->batches; ++batch) {
    chip_matrix at[4] = {0};
    for (uint32_t i = 0; i < plan->operands; ++i) {
      const int64_t* strides = plan->strides[i];
      at[i] = (chip_matrix){(float*)start_of(&launch->buffers[i]) + batch * strides[0], strides[1], strides[2]};
    }
    chip_gemm(plan->m, plan->n, plan->k, plan->alpha, plan->beta, at[0], at[1], at[2], at[3]);
  }
  return ok;
}

static npukit_driver library_table(void) {
  npukit_driver chip = table;
  chip.describe_device = describe_chip;
  chip.allocate = allocate_handle;
  chip.take_fault = take_fault;
  chip.load_program = load_program;
  chip.unload_program = unload_program;
  chip.launch_program = launch_program;
  chip.prepare_kernel = prepare_kernel;
  chip.destroy_plan = destroy_plan;
  chip.launch_kernel = launch_kernel;
  return chip;
}

#ifndef EXTENDS_LIBRARY
const npukit_driver* npukit_get_driver(void) {
  static npukit_driver chip;
  chip = library_table();
  return &chip;
}
#endif
