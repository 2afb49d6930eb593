# Shafiee et al., "ISAAC", ISCA 2016, Table I. A core here is a tile there: 12 units of 8 crossbars.
# No figure is stated: area and power are the sums of the component models.
format_version: 1
kind: crossbar
name: isaac
description: ISAAC (ISCA 2016), a modelled RRAM design at 32 nm with 16-bit operands

core_count: 168
crossbar_count: 96
technology_nm: 32
clock_period_ns: 0.833          # 1.2 GHz

crossbar_size: 128
cell_type: rram-passive
cell_bits: 2
dac_bits: 1
adc_bits: 8
adc_count: 1
adc_model: isaac

weight_bits: 16
activation_bits: 16
partial_sum_bits: 16            # a unit's 128 results fill its 256-byte output register

local_memory_bytes: 65536
local_memory_type: edram
local_memory_port_bytes: 32     # 256 bits
global_memory_gb_s: 25.6        # four links of 6.4 GB/s

# Our assumptions. ISAAC is a fixed pipeline with no instruction set, and its cells are exact.
rob_size: 256                   # an operation on every crossbar, and the additions that follow
vector_width: 8                 # about what the memory port can feed
flit_bytes: 16                  # what a tile's quarter of a router can pass in a ns, by its power
global_memory_bytes: 4294967296
global_memory_type: lpddr4
programming_noise: 0.01         # the default device variation of MNSIM 2.0
