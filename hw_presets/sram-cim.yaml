# Every choice is ours, and every figure comes from the component models.
format_version: 1
kind: crossbar
name: sram-cim
description: Our own design, not a published chip. Analog compute in 8-bit SRAM macros at 28 nm, with weight reloading

core_count: 32
crossbar_count: 16
reload_weights: true            # SRAM is quick and cheap to write
technology_nm: 28
supply_v: 0.9
clock_period_ns: 1

crossbar_size: 256
cell_type: sram
cell_bits: 1
dac_bits: 1
adc_bits: 7
adc_count: 8
adc_model: zigzag               # fitted to SRAM macros at this node

weight_bits: 8
activation_bits: 8
partial_sum_bits: 16

rob_size: 128
vector_width: 32
local_memory_bytes: 131072
local_memory_type: sram
local_memory_port_bytes: 64
flit_bytes: 32
global_memory_bytes: 4294967296
global_memory_type: lpddr4
global_memory_gb_s: 12.8
link_model: mcpat
