# Rates, memory, links and power are at second hand: the tables of datasheet figures in stas00/ml-engineering.
# We opened no NVIDIA datasheet.
format_version: 1
kind: cluster
name: dgx-h200
description: NVIDIA DGX H200 with eight H200 of 141 GB, NVSwitch, and eight 400 Gbit/s InfiniBand ports

node_count: 1
devices_per_node: 8
precision: bf16

fp32_tflops: 67
tf32_tflops: 494.5
fp16_tflops: 989
fp8_tflops: 1979
local_memory_bytes: 151397597184
memory_gb_s: 4800
device_power_w: 700
device_link_gb_s: 450
network_gb_s: 400  # a port of 400 Gbit/s a device, with no opened source. No measurement crosses it

# For training, these are dgx-a100's. No training rate of this device has checked them.
launch_us: 67.1
memory_efficiency: 0.9031
tf32_conv_efficiency: 0.2645
tf32_matmul_efficiency: 0.9001
fp16_conv_efficiency: 0.9005
fp16_matmul_efficiency: 0.6868
