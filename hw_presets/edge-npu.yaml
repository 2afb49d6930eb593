# Every choice is ours, and every figure comes from the component models.
format_version: 2
kind: systolic
name: edge-npu
description: Our own design, not a published chip. An 8-bit edge chip of systolic cores, with the node, area and DRAM of digital-cim
rules: physical

core_count: 8
array_size: 64
dataflow: best
overlap_passes: true
skip_stride_zeros: true
technology_nm: 22
supply_v: 0.9
clock_period_ns: 1
power_gating: true

activation_bits: 8
weight_bits: 8
partial_sum_bits: 24
division_cycles: 4
function_cycles: 4

shared_memory_bytes: 41418752   # 39.5 MiB, which brings it within 2% of the area of digital-cim
global_memory_type: lpddr4
global_memory_gb_s: 8.5         # one channel of 16 bits
link_model: memory
