"""The description of a cluster: equal nodes of equal devices, their links, and how a model is run on them.

Every preset takes these from the fields' defaults:

- The links' efficiencies are those of Calculon's description of an A100 cluster. They are a model's values.
- The latency inside a node is that of FlexFlow's example machine, and the one between nodes is that machine's path of
  PCIe, network card and PCIe. Calculon has 10 and 20 µs.
- Idle power, the bucket and the efficiencies before calibration are our assumptions. Every energy and power of training
  rests on the first, and on `device_power_w`, and no measurement checks them.
- The constants for inference are one calibration for all devices, on decoders under TensorRT-LLM. Other models borrow
  them.
"""

from typing import Any, Literal

from workbench.core.errors import UnsupportedError
from workbench.hardware.base import Hardware, Roofline, doublings, knob

_GIB = 2**30
# For each precision: whose peak rate it runs at, and the bytes of a weight in inference and of an activation.
_PRECISIONS = {
    "fp32": ("fp32", 4, 4),
    "tf32": ("tf32", 4, 4),
    "fp16": ("fp16", 2, 2),
    "bf16": ("fp16", 2, 2),
    "fp8": ("fp8", 1, 1),
    "int8": ("fp16", 1, 2),
    "int4": ("fp16", 0.5, 2),
}


def _rate(default: float | None, description: str) -> Any:
    return knob(default, description, "Device", "TFLOP/s", (1e-6, 1e6), doublings(5, 1280))


def _efficiency(default: float, description: str) -> Any:
    # Above 1 is possible: better algorithms skip multiplications, and fused kernels skip memory traffic.
    return knob(default, description, "Calibration", "fraction of the peak", (0.001, 4), (0.2, 0.4, 0.6, 0.8, 1))


def _achieved(default: float, description: str) -> Any:
    return knob(default, description, "Inference", "fraction of the peak", (0.001, 1), (0.2, 0.4, 0.6, 0.8, 1))


class ClusterHardware(Hardware):
    """Devices are numbered node by node."""

    kind: Literal["cluster"] = "cluster"

    # fmt: off
    node_count: int = knob(1, "Nodes.", "Cluster", "nodes", (1, 4096), doublings(1, 256), main=True)
    devices_per_node: int = knob(8, "Devices in a node.", "Cluster", "devices", (1, 128), doublings(1, 16), main=True)

    precision: Literal["fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int4"] = knob(
        "fp32", "Training in `fp16` or `bf16` keeps 32-bit master weights. For inference only: `fp8` weights, "
        "activations and cache, or `int8` or `int4` weights with all else in fp16.", "Running", main=True)
    tensor_parallel: int = knob(
        1, "Devices that split each layer in inference. Those that this and `pipeline_stages` leave are replicas.",
        "Running", "devices", (1, 1024), doublings(1, 16), main=True)
    pipeline_stages: int = knob(
        1, "Runs of layers on devices of their own, in inference and in training by the `data` strategy.",
        "Running", "stages", (1, 1024), doublings(1, 16), main=True)

    optimizer: Literal["sgd", "momentum", "adam"] = knob(
        "momentum", "Sets the update's time and the state kept for each weight.", "Training")
    accumulation_steps: int = knob(
        1, "Micro-batches that the global batch is cut into. Gradients are summed over them, and synchronised once.",
        "Training", "micro-batches", (1, 4096), doublings(1, 128), main=True)
    bucket_bytes: int = knob(
        25 * 2**20, "Gradients gather until they reach this size, and are then all-reduced together.",
        "Training", "bytes", (1, 2**50), (2**20, 5 * 2**20, 25 * 2**20, 100 * 2**20, _GIB))

    fp32_tflops: float = _rate(10.0, "Peak rate in fp32. A multiply-add is two operations.")
    tf32_tflops: float | None = _rate(None, "Peak rate in tf32, or none if the device lacks it.")
    fp16_tflops: float | None = _rate(None, "Peak rate in fp16, or none. A device with tf32 has it in bf16 too.")
    fp8_tflops: float | None = _rate(None, "Peak rate in fp8, or none if the device lacks it.")
    local_memory_bytes: int = knob(
        16 * _GIB, "Memory of each device.", "Device", "bytes", (1, 2**50),
        [size * _GIB for size in (8, 16, 32, 40, 80, 160)])
    memory_gb_s: float = knob(720.0, "Bandwidth of that memory.", "Device", "GB/s", (1e-3, 1e9), doublings(250, 8000))
    device_power_w: float = knob(300.0, "Power of a device at work.", "Device", "W", (1e-3, 1e6), (150, 300, 400, 700))
    idle_power_fraction: float = knob(
        0.15, "Power of a device that waits or is unused.", "Device", "fraction of its power", (0, 1),
        (0, 0.1, 0.15, 0.25, 0.5))

    device_topology: Literal["switch", "cube-mesh-4", "cube-mesh-6"] = knob(
        "switch", "What joins the devices of a node: a switch, or the DGX-1's hybrid cube mesh with 4 or 6 links a "
        "device. A node of over 8 devices always has a switch.", "Links")
    device_link_gb_s: float = knob(
        80.0, "From one device to all the others of its node, each way.", "Links", "GB/s", (1e-6, 1e9),
        (16, 32, 80, 150, 300, 450, 900), main=True)
    device_link_latency_us: float = knob(1.0, "Of a message inside a node.", "Links", "µs", (0, 1e6), (0, 1, 2, 5, 10))
    device_link_efficiency: float = knob(
        0.65, "What transfers inside a node achieve.", "Links", "fraction of the bandwidth", (0.001, 1), (0.5, 0.65, 1))
    network_gb_s: float = knob(
        50.0, "From one node to the others, each way. Its devices share it.", "Links", "GB/s", (1e-6, 1e9),
        (1.25, 3.125, 12.5, 25, 50, 100, 200, 400), main=True)
    network_latency_us: float = knob(
        2.5, "Of a message between nodes.", "Links", "µs", (0, 1e6), (0, 1, 2.5, 5, 20, 50))
    network_efficiency: float = knob(
        0.9, "What transfers between nodes achieve.", "Links", "fraction of the bandwidth", (0.001, 1), (0.5, 0.9, 1))

    launch_us: float = knob(
        15.0, "Added to every kernel in training: its launch, and the time in which it does not fill the device.",
        "Calibration", "µs", (0, 1e6), (0, 5, 10, 20, 50))
    memory_efficiency: float = _efficiency(0.75, "Of the memory's bandwidth, for every kernel in training.")
    fp32_conv_efficiency: float = _efficiency(0.7, "Of direct convolutions and their gradients in fp32.")
    fp32_winograd_efficiency: float = _efficiency(
        0.7, "Of stride-1 convolutions of 3×3 and over in fp32, counting 4/9 of their multiplications.")
    fp32_matmul_efficiency: float = _efficiency(0.8, "Of matrix products and their gradients in fp32.")
    tf32_conv_efficiency: float = _efficiency(0.4, "Of convolutions in tf32.")
    tf32_matmul_efficiency: float = _efficiency(0.6, "Of matrix products in tf32.")
    fp16_conv_efficiency: float = _efficiency(0.4, "Of convolutions in fp16.")
    fp16_matmul_efficiency: float = _efficiency(0.6, "Of matrix products in fp16.")

    # Calibrated for all models and devices together, by benchmarks/inference_calibration.py.
    inference_launch_us: float = knob(
        10.8, "Added to every kernel in inference.", "Inference", "µs", (0, 1e6), (0, 2, 5, 10, 20))
    inference_memory_efficiency: float = _achieved(0.879, "Of the memory's bandwidth.")
    product_efficiency: float = _achieved(0.91, "Of matrix products and convolutions, apart from memory traffic.")
    fp8_product_efficiency: float = _achieved(0.657, "The same in fp8.")
    attention_efficiency: float = _achieved(0.6, "Of fused attention on the matrix units. It is assumed, not fitted.")
    vector_attention_efficiency: float = _achieved(0.147, "Of the fp32 rate, in attention without the matrix units.")
    all_reduce_efficiency: float = _achieved(0.768, "Of what plain transfers achieve, in an all-reduce of activations.")
    memory_power_fraction: float = knob(
        0.674, "Power of a device that waits on its memory in inference.", "Inference",
        "fraction of the way from idle to full power", (0, 1), (0.25, 0.5, 0.75, 1))
    # fmt: on

    @property
    def device_count(self) -> int:
        return self.node_count * self.devices_per_node

    def roofline(self) -> Roofline:
        return Roofline(self.device_count * self._device_flops_s, self.device_count * self.memory_gb_s * 1e9)

    @property
    def _arithmetic(self) -> str:
        return _PRECISIONS[self.precision][0]

    @property
    def _rate_field(self) -> str:
        return f"{self._arithmetic}_tflops"

    @property
    def _weight_bytes(self) -> float:
        """In inference."""
        return _PRECISIONS[self.precision][1]

    @property
    def _element_bytes(self) -> int:
        """Of activations, gradients and the cache."""
        return _PRECISIONS[self.precision][2]

    @property
    def _device_flops_s(self) -> float:
        # bf16 came with tf32, so a device that lacks the one lacks the other.
        field = "tf32_tflops" if self.precision == "bf16" and self.tf32_tflops is None else self._rate_field
        if (tflops := getattr(self, field)) is None:
            lacking = "bf16" if self.precision == "bf16" else self._arithmetic
            raise UnsupportedError(
                f"The devices of {self.name} have no {lacking} arithmetic. Choose another precision, or set {field}."
            )
        return tflops * 1e12
