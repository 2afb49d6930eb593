# Every figure comes from the component models.
format_version: 1
kind: systolic
name: systolic-16
description: Our own design, not a published chip. A 16 × 16 array of 8-bit multipliers with 386 KiB of buffers

array_size: 16
technology_nm: 32
clock_period_ns: 1

activation_bits: 8
weight_bits: 8
partial_sum_bits: 32

input_buffer_bytes: 65536
weight_buffer_bytes: 65536
output_buffer_bytes: 131072
bias_buffer_bytes: 2048
vector_memory_bytes: 131072

input_port_bits: 32
weight_port_bits: 32
output_port_bits: 32
vector_port_bits: 32
global_memory_type: lpddr4
link_model: mcpat
