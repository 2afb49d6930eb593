# Every choice is ours, and every figure comes from the component models.
format_version: 1
kind: crossbar
name: edge-rram
description: Our own design, not a published chip. A small 8-bit RRAM chip at 22 nm that holds ResNet-18

core_count: 64
crossbar_count: 64
technology_nm: 22
clock_period_ns: 2

crossbar_size: 128
cell_type: rram
cell_bits: 2
dac_bits: 1
adc_bits: 8
adc_count: 2
adc_model: isaac

weight_bits: 8
activation_bits: 8
partial_sum_bits: 16

rob_size: 128
vector_width: 32
local_memory_bytes: 131072
local_memory_type: sram
local_memory_port_bytes: 32
flit_bytes: 16
global_memory_bytes: 1073741824
global_memory_type: lpddr4
global_memory_gb_s: 3.2
link_model: mcpat
