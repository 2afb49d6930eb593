# NVIDIA's NVDLA in its full configuration: primer.rst and hwarch.rst in nvdla/doc, 31f5740.
# Its smaller configurations are other values of the array's sides, the memory and the bandwidth.
format_version: 2
kind: systolic
name: nvdla
description: NVIDIA's open NVDLA block with 2,048 multipliers at 16 nm, without the interface to DRAM and the DRAM's energy
rules: physical

array_rows: 64                  # input channels
array_columns: 32               # kernels
dataflow: weight
overlap_passes: true
technology_nm: 16
supply_v: 0.8                   # our assumption
clock_period_ns: 1

activation_bits: 8
weight_bits: 8
partial_sum_bits: 32

# Our assumptions, as for a crossbar chip's vector unit.
division_cycles: 4
function_cycles: 4

shared_memory_bytes: 524288
tile_buffer_bytes: 524288       # The convolution buffer takes no results. Memory beyond it is the optional second SRAM.
global_memory_gb_s: 20

# It is a block of another chip, which has the way to DRAM.
link_model: memory
link_gb_s_area_mm2: 0
link_byte_pj: 0
dram_byte_pj: 0
