# Rates, memory, links and power are at second hand: the tables of datasheet figures in stas00/ml-engineering,
# and a vendor's page for the bandwidths. We opened no NVIDIA datasheet.
format_version: 1
kind: cluster
name: l40s
description: One NVIDIA L40S of 48 GB, on PCIe 4.0 x16

node_count: 1
devices_per_node: 1
precision: bf16

fp32_tflops: 91.6
tf32_tflops: 183
fp16_tflops: 362
fp8_tflops: 733
local_memory_bytes: 51539607552
memory_gb_s: 864
device_power_w: 350
device_link_gb_s: 32  # PCIe, as if to a switch
network_gb_s: 25  # a port of 200 Gbit/s, with no opened source. No measurement crosses it

# For training, these are dgx-a100's. No training rate of this device has checked them.
launch_us: 67.1
memory_efficiency: 0.9031
tf32_conv_efficiency: 0.2645
tf32_matmul_efficiency: 0.9001
fp16_conv_efficiency: 0.9005
fp16_matmul_efficiency: 0.6868
