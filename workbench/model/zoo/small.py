"""Small networks. Those for CIFAR-10 are FlexFlow's examples."""

from workbench.model.builder import Value
from workbench.model.zoo.sized import SizedBuilder


def lenet(net: SizedBuilder) -> Value:
    """LeNet-5 in its usual modern form: full connections between maps, ReLU and max pooling."""
    x, width = net.image(1, 32), net.size("width", 6, step=3)
    for channels in (width, 8 * width // 3):
        x = net.max_pool(net.conv(x, channels, 5, activation="relu"), 2)
    x = net.flatten(x)
    for features in (120, 84):
        x = net.dense(x, features, activation="relu")
    return net.dense(x, net.size("classes", 10), name="output")


def _convs(net: SizedBuilder, x: Value, *widths: int, padding: int = 1) -> Value:
    for channels in widths:
        x = net.conv(x, channels // 32 * net.size("width", 32), 3, padding=padding, activation="relu")
    return x


def _head(net: SizedBuilder, x: Value) -> Value:
    x = net.dense(net.flatten(net.max_pool(x, 2)), 512, activation="relu")
    return net.activation(net.dense(x, net.size("classes", 10)), "softmax", name="output")


def _second_half(net: SizedBuilder, x: Value, padding: int = 1) -> Value:
    return _head(net, _convs(net, net.max_pool(x, 2), 64, 64, padding=padding))


def cifar10_cnn(net: SizedBuilder, padding: int = 1) -> Value:
    return _second_half(net, _convs(net, net.image(3, 32), 32, 32, padding=padding), padding)


def cifar10_concat(net: SizedBuilder) -> Value:
    image = net.image(3, 32)
    x = net.concat([_convs(net, image, 32, padding=0) for _ in range(2)])
    return _second_half(net, _convs(net, x, 64, padding=0), padding=0)


def cifar10_split(net: SizedBuilder) -> Value:
    image = net.image(3, 32)
    _, middle, _ = net.split(net.concat([_convs(net, image, 32) for _ in range(3)]), 3)
    return _second_half(net, _convs(net, middle, 32))


def cifar10_two_inputs(net: SizedBuilder) -> Value:
    images = [net.image(3, 32, name=name) for name in ("input1", "input2")]
    return _second_half(net, net.concat([_convs(net, image, 32, 32) for image in images]))


def cifar10_three_towers(net: SizedBuilder) -> Value:
    image = net.image(3, 32)
    x = net.max_pool(net.concat([_convs(net, image, 32, 32) for _ in range(3)]), 2)
    return _head(net, _convs(net, net.concat([_convs(net, x, 64) for _ in range(2)]), 64))


def cifar10_net2net(net: SizedBuilder) -> Value:
    image = net.image(3, 32)
    return _second_half(net, _convs(net, net.concat([_convs(net, image, 32) for _ in range(2)]), 32))
