/* Compiles the header as plain C, and pins the layouts that built drivers rely on. New fields go at the end. */
#include <stddef.h>

#include "core/abi/driver.h"

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field " has moved")
#define SIZED(type, size) _Static_assert(sizeof(type) == (size), #type " is an array element, and cannot grow")
#define ENTRY(field, number) AT(npukit_driver, field, 16 + 8 * (number))

/* clang-format off */
AT(npukit_driver, abi_version, 4); AT(npukit_driver, name, 8);
ENTRY(open, 0); ENTRY(close, 1); ENTRY(describe_device, 2);
ENTRY(allocate, 3); ENTRY(deallocate, 4); ENTRY(allocate_pinned, 5); ENTRY(deallocate_pinned, 6);
ENTRY(create_stream, 7); ENTRY(destroy_stream, 8); ENTRY(query_stream, 9); ENTRY(synchronize_stream, 10);
ENTRY(copy_to_device, 11); ENTRY(copy_to_host, 12); ENTRY(copy_on_device, 13);
ENTRY(create_event, 14); ENTRY(destroy_event, 15); ENTRY(record_event, 16); ENTRY(arm_event, 17);
ENTRY(signal_event, 18); ENTRY(wait_event, 19); ENTRY(query_event, 20); ENTRY(synchronize_event, 21);
ENTRY(event_time, 22); ENTRY(get_extension, 23); ENTRY(take_fault, 24);
ENTRY(load_program, 25); ENTRY(unload_program, 26); ENTRY(launch_program, 27);
ENTRY(prepare_kernel, 28); ENTRY(destroy_plan, 29); ENTRY(launch_kernel, 30);

AT(npukit_options, devices, 4); AT(npukit_options, threads, 8); AT(npukit_options, always_queue, 12);
AT(npukit_options, cores, 16); AT(npukit_options, core_count, 24);
AT(npukit_device_info, name, 8); AT(npukit_device_info, total_memory, 72);
AT(npukit_device_info, largest_allocation, 80); AT(npukit_device_info, alignment, 88);
AT(npukit_device_info, dtypes, 96); AT(npukit_device_info, host_addressable, 100);
AT(npukit_program, instructions, 8); AT(npukit_program, buffer_count, 16); AT(npukit_program, scalar_count, 24);
AT(npukit_launch, rank, 6); AT(npukit_launch, id, 8); AT(npukit_launch, sizes, 16); AT(npukit_launch, scalars, 40);
AT(npukit_traits, workspace_size, 8);
AT(npukit_kernel, name, 8); AT(npukit_kernel, operands, 24); AT(npukit_kernel, attributes, 32);
AT(npukit_kernel_launch, buffers, 16); AT(npukit_kernel_launch, workspace, 32);
AT(npukit_sharing, allocate_shared, 8); AT(npukit_sharing, open_shared, 16);
AT(npukit_timed_waits, await_event, 8);
AT(npukit_collective, root, 20); AT(npukit_collective, input, 32); AT(npukit_collective, output, 64);
AT(npukit_collectives, create_group_id, 8); AT(npukit_collectives, launch_collective, 48);
AT(npukit_device_info, wants_alignments, 104); AT(npukit_program, name, 32);
AT(npukit_kernel, alignments, 40); AT(npukit_kernel, math_mode, 48);
AT(npukit_free_memory, query_free_memory, 8); AT(npukit_fills, fill, 8);
AT(npukit_event_flags, create_event_with_flags, 8);
AT(npukit_bindings, bind_program, 8); AT(npukit_bindings, unbind_program, 16); AT(npukit_bindings, launch_binding, 24);
AT(npukit_graphs, create_graph, 8); AT(npukit_graphs, destroy_graph, 16); AT(npukit_graphs, update_graph, 24);
AT(npukit_graphs, launch_graph, 32);
AT(npukit_native_handles, native_device, 8); AT(npukit_native_handles, native_address, 16);
AT(npukit_native_handles, import_memory, 24); AT(npukit_native_handles, native_stream, 32);
AT(npukit_native_handles, wait_for_native, 40); AT(npukit_native_handles, make_native_wait, 48);

SIZED(npukit_command, 32); AT(npukit_command, binding, 8); AT(npukit_command, plan, 16); AT(npukit_command, launch, 24);
SIZED(npukit_status, 16); SIZED(npukit_scalar, 8); SIZED(npukit_buffer, 32); SIZED(npukit_fault, 32);
SIZED(npukit_operand, 24); SIZED(npukit_attribute, 24); SIZED(npukit_instruction, 24);
AT(npukit_instruction, phase, 4); AT(npukit_instruction, slot, 6); AT(npukit_instruction, map, 8);
AT(npukit_instruction, args, 10); AT(npukit_instruction, immediate, 16);
/* clang-format on */

int main(void) { return 0; }
