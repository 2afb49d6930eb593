# Rates, memory and a device's links are at second hand: NVIDIA's ratings as review and vendor pages quote them.
# We opened no NVIDIA datasheet.
format_version: 1
kind: cluster
name: dgx1-p100
description: NVIDIA DGX-1 with eight P100 of 16 GB, NVLink in a cube mesh, and four 100 Gbit/s InfiniBand ports

node_count: 1
devices_per_node: 8
precision: fp32

fp32_tflops: 10.6
fp16_tflops: 21.2
local_memory_bytes: 17179869184
memory_gb_s: 720
device_power_w: 300  # the part's usual rating, with no opened source
device_topology: cube-mesh-4  # from what users of a DGX-1 with V100s have published of `nvidia-smi topo -m`
device_link_gb_s: 80  # four links of 20
network_gb_s: 50  # four ports of 100 Gbit/s, with no opened source. No measurement crosses it

# Calibrated on published one-device rates, by benchmarks/cluster_calibration.py.
launch_us: 52.61
memory_efficiency: 0.4856
fp32_conv_efficiency: 0.5518
fp32_winograd_efficiency: 0.8442
fp32_matmul_efficiency: 0.9014
