# Rates, memory and a device's links are at second hand: NVIDIA's ratings as review and vendor pages quote them.
# We opened no NVIDIA datasheet.
format_version: 1
kind: cluster
name: dgx-a100
description: NVIDIA DGX A100 with eight A100 of 80 GB, NVSwitch, and eight 200 Gbit/s InfiniBand ports

node_count: 1
devices_per_node: 8
precision: fp32

fp32_tflops: 19.5
tf32_tflops: 156
fp16_tflops: 312
local_memory_bytes: 85899345920
memory_gb_s: 2039
device_power_w: 400  # the part's usual rating, with no opened source
device_link_gb_s: 300
network_gb_s: 200  # 25 GB/s a device, as in Calculon's description of an A100 cluster

# Calibrated on published one-device rates, by benchmarks/cluster_calibration.py.
launch_us: 67.1
memory_efficiency: 0.9031
tf32_conv_efficiency: 0.2645
tf32_matmul_efficiency: 0.9001
fp16_conv_efficiency: 0.9005
fp16_matmul_efficiency: 0.6868
