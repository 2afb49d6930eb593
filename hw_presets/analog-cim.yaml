# Every choice is ours, and every figure comes from the component models.
format_version: 2
kind: crossbar
name: analog-cim
description: Our own design, not a published chip. An 8-bit edge chip of analog SRAM macros at 22 nm that holds ResNet-18

core_count: 32
crossbar_count: 4
technology_nm: 22
supply_v: 0.9
clock_period_ns: 1
power_gating: true

compute: charge
cell_type: sram
crossbar_rows: 256
crossbar_columns: 256
weight_sets: 8
cell_bits: 2
dac_bits: 1                     # with these widths, the ADC loses almost nothing
adc_model: macro
adc_bits: 8
adc_count: 64                   # one for every four columns
input_activity: 0.25            # about what follows a ReLU, and what the measured macros are taken to have had

weight_bits: 8
activation_bits: 8
partial_sum_bits: 24

rob_size: 128
vector_width: 64
matrix_unit_macs: 128           # our assumption: what the memory port can feed
local_memory_bytes: 131072
local_memory_type: sram
local_memory_port_bytes: 128
flit_bytes: 32
global_memory_bytes: 1073741824
global_memory_type: lpddr4
global_memory_gb_s: 8.5         # one channel of 16 bits
link_model: memory
