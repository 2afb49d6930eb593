"""Convolutional networks for ImageNet, laid out as in torchvision."""

from typing import Any

from workbench.model.builder import Value
from workbench.model.zoo.sized import SizedBuilder


def _classes(net: SizedBuilder) -> int:
    return net.size("classes", 1000)


def conv_norm(
    net: SizedBuilder, x: Value, name: str, channels: int, kernel: Any, activation: str | None = "relu", **options: Any
) -> Value:
    """A convolution, padded by half its kernel unless told otherwise, and batch norm.

    Seeded convolutions double the variance to make up for a ReLU, so without one the norm halves it again.
    """
    scale = options.pop("scale", 1.0 if activation else 0.7)
    options.setdefault("padding", kernel // 2 if isinstance(kernel, int) else (kernel[0] // 2, kernel[1] // 2))
    y = net.conv(x, channels, kernel, bias=False, name=name, **options)
    return net.batch_norm(y, scale=scale, activation=activation, name=f"{name}.norm")


def _classify(net: SizedBuilder, x: Value) -> Value:
    return net.dense(net.global_average_pool(x, name="avgpool"), _classes(net), name="fc")


def _classify_densely(net: SizedBuilder, x: Value) -> Value:
    x = net.flatten(x)
    for name in ("fc1", "fc2"):
        x = net.dense(x, 4096, activation="relu", name=name)
    return net.dense(x, _classes(net), name="fc3")


def _residual(
    net: SizedBuilder, x: Value, name: str, convs: list[tuple[int, int, dict[str, Any]]], stride: int, depth: int
) -> Value:
    """A block of (channels, kernel, options) convolutions. `depth` is how many such blocks add to one sum."""
    y = x
    for number, (channels, kernel, options) in enumerate(convs, 1):
        ending: dict[str, Any] = {"activation": None, "scale": 0.4 / depth**0.5} if number == len(convs) else {}
        y = conv_norm(net, y, f"{name}.conv{number}", channels, kernel, **options, **ending)
    if stride > 1 or y.shape[1] != x.shape[1]:
        x = conv_norm(net, x, f"{name}.downsample", y.shape[1], 1, None, stride=stride, scale=0.85)
    return net.add(y, x, activation="relu", name=f"{name}.add")


def resnet(net: SizedBuilder, depths: tuple[int, ...], bottleneck: bool) -> Value:
    base = net.size("width", 64)
    x = conv_norm(net, net.image(3, 224), "conv1", base, 7, stride=2)
    x = net.max_pool(x, 3, stride=2, padding=1, name="maxpool")
    for stage, depth in enumerate(depths):
        width = base * 2**stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            strided = (width, 3, {"stride": stride})
            convs = [(width, 1, {}), strided, (4 * width, 1, {})] if bottleneck else [strided, (width, 3, {})]
            x = _residual(net, x, f"layer{stage + 1}.{block}", convs, stride, depth)
    return _classify(net, x)


def regnet_x_32gf(net: SizedBuilder) -> Value:
    x = conv_norm(net, net.image(3, 224), "stem", 32, 3, stride=2)
    for stage, (depth, groups) in enumerate([(2, 2), (7, 4), (13, 8), (1, 15)], 1):
        width = groups * net.size("width", 168)
        for block in range(depth):
            stride = 1 if block else 2
            convs = [(width, 1, {}), (width, 3, {"stride": stride, "groups": groups}), (width, 1, {})]
            x = _residual(net, x, f"block{stage}.{block}", convs, stride, depth)
    return _classify(net, x)


def alexnet(net: SizedBuilder) -> Value:
    width = net.size("width", 64)
    x = net.conv(net.image(3, 224), width, 11, stride=4, padding=2, activation="relu")
    x = net.conv(net.max_pool(x, 3, stride=2), 3 * width, 5, padding=2, activation="relu")
    x = net.max_pool(x, 3, stride=2)
    for channels in (6 * width, 4 * width, 4 * width):
        x = net.conv(x, channels, 3, padding=1, activation="relu")
    return _classify_densely(net, net.max_pool(x, 3, stride=2))


def vgg16(net: SizedBuilder) -> Value:
    x, width = net.image(3, 224), net.size("width", 64)
    for stage, (depth, times) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], 1):
        for index in range(1, depth + 1):
            x = net.conv(x, times * width, 3, padding=1, activation="relu", name=f"conv{stage}_{index}")
        x = net.max_pool(x, 2)
    return _classify_densely(net, x)


def squeezenet(net: SizedBuilder) -> Value:
    """As torchvision's version 1.1."""
    quarter = net.size("width", 64, step=4) // 4
    x = net.conv(net.image(3, 224), 4 * quarter, 3, stride=2, activation="relu")
    for number in range(2, 10):
        width = number // 2 * quarter
        if number in (2, 4, 6):
            x = net.max_pool(x, 3, stride=2, ceil_mode=True)
        x = net.conv(x, width, 1, activation="relu", name=f"fire{number}.squeeze")
        expanded = [
            net.conv(x, 4 * width, size, padding=size // 2, activation="relu", name=f"fire{number}.expand{size}")
            for size in (1, 3)
        ]
        x = net.concat(expanded, name=f"fire{number}.concat")
    return net.global_average_pool(net.conv(x, _classes(net), 1, activation="relu", name="classifier"), name="avgpool")


def mobilenet_v2(net: SizedBuilder) -> Value:
    base = net.size("width", 32, step=4)
    x = conv_norm(net, net.image(3, 224), "stem", base, 3, "relu6", stride=2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (channels, depth, stride) in enumerate(stages, 1):
        for block in range(depth):
            name = f"stage{stage}.{block}"
            y = conv_norm(net, x, f"{name}.expand", 6 * x.shape[1], 1, "relu6") if stage > 1 else x
            width = y.shape[1]
            y = conv_norm(net, y, f"{name}.depthwise", width, 3, "relu6", stride=1 if block else stride, groups=width)
            y = conv_norm(net, y, f"{name}.project", channels * base // 32, 1, None, scale=0.3 if block else 0.7)
            x = net.add(x, y, name=f"{name}.add") if block else y
    return _classify(net, conv_norm(net, x, "head", 40 * base, 1, "relu6"))
