# Rates, memory and a device's links are at second hand: NVIDIA's ratings as review and vendor pages quote them.
# We opened no NVIDIA datasheet.
format_version: 1
kind: cluster
name: dgx1-v100
description: NVIDIA DGX-1 with eight V100 of 32 GB, NVLink 2 in a cube mesh, and four 100 Gbit/s InfiniBand ports

node_count: 1
devices_per_node: 8
precision: fp32

fp32_tflops: 15.7
fp16_tflops: 125
local_memory_bytes: 34359738368
memory_gb_s: 900
device_power_w: 300  # the part's usual rating, with no opened source
device_topology: cube-mesh-6  # from what users of a DGX-1 with V100s have published of `nvidia-smi topo -m`
device_link_gb_s: 150  # six links of 25
network_gb_s: 50  # four ports of 100 Gbit/s, with no opened source. No measurement crosses it

# Calibrated on published one-device rates, by benchmarks/cluster_calibration.py.
launch_us: 37.52
memory_efficiency: 0.8216
fp32_conv_efficiency: 0.8212
fp32_winograd_efficiency: 0.7324
fp32_matmul_efficiency: 0.7877
fp16_conv_efficiency: 0.6114
fp16_matmul_efficiency: 0.6938
