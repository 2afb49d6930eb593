# Every figure comes from the component models.
format_version: 1
kind: systolic
name: systolic-64
description: Our own design, not a published chip. A 64 × 64 array of 8-bit multipliers with 2.8 MiB of buffers

array_size: 64
technology_nm: 32
clock_period_ns: 1

activation_bits: 8
weight_bits: 8
partial_sum_bits: 32

input_buffer_bytes: 262144
weight_buffer_bytes: 524288
output_buffer_bytes: 1048576
bias_buffer_bytes: 8192
vector_memory_bytes: 1048576

input_port_bits: 128
weight_port_bits: 128
output_port_bits: 128
vector_port_bits: 128
global_memory_type: lpddr4
link_model: mcpat
