# Google's first TPU: Jouppi et al., ISCA 2017, arxiv.org/abs/1704.04760.
format_version: 2
kind: systolic
name: tpu-v1
description: Google's first TPU (ISCA 2017), a fabricated array of 256 × 256 8-bit multipliers at 28 nm
rules: physical

array_size: 256
dataflow: weight
overlap_passes: true            # the next tile of weights shifts in meanwhile
technology_nm: 28
supply_v: 0.9                   # our assumption
clock_period_ns: 1.429          # 700 MHz

activation_bits: 8
weight_bits: 8
partial_sum_bits: 32

# Our assumptions, as for a crossbar chip's vector unit.
division_cycles: 4
function_cycles: 4

# Here weights also stay in this memory where they fit. The chip always fetched them, so at a small batch we are too fast.
shared_memory_bytes: 29360128   # 24 MiB for activations and 4 MiB of accumulators

global_memory_type: ddr3
global_memory_gb_s: 34          # here it also carries the inputs, which the chip takes over PCIe
link_model: memory
