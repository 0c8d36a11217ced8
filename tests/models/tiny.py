"""A small classifier and faulty copies of it, in whichever framework the worker has loaded."""

import importlib
import os
import signal
import sys
import time

lib = importlib.import_module("oneflow" if "oneflow" in sys.modules else "torch")
nn = lib.nn


class Net(nn.Module):
    """On 3x8x8 input: 3*4*9*64 + 64*5 = 7,232 MACs, and 112 + 8 + 325 = 445 parameters."""

    def __init__(self, inside=lambda net, x: x, **norm):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)  # BatchNorm cancels the gradient of its bias
        self.norm = nn.BatchNorm2d(4, **norm)
        self.pool = nn.MaxPool2d(2)
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(64, 5)
        self.inside = inside

    def forward(self, x):
        x = self.inside(self, self.pool(lib.relu(self.norm(self.conv(x)))))
        return self.head(self.drop(x.flatten(1)))


def clean():
    return Net()


def wrong_eps():
    return Net(eps=1e-3)


def slightly_wrong_eps():
    return Net(eps=5e-5)


def wrong_momentum():
    return Net(momentum=0.01)


def wrong_gradient():
    return Net(lambda net, x: x * 1.0009765625 - x.detach() * 0.0009765625)


def detached():
    return Net(lambda net, x: x.detach())


def not_a_number():
    return Net(lambda net, x: x * float("nan"))


def wrong_in_evaluation():
    return Net(lambda net, x: x if net.norm.training else x * 2)


def blind():
    return Net(lambda net, x: x * 0)


def zero_head(inside=lambda net, x: x):
    net = Net(inside)
    nn.init.zeros_(net.head.weight)
    return net


def wrong_behind_zero_head():
    return zero_head(lambda net, x: x * 2)


def coarse_in_float32():
    return Net(lambda net, x: x if x.dtype == lib.float64 else (x + 4096) - 4096)


def wrong_update():
    """PyTorch only, and it spoils the worker: weight decay that nobody asked for."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    register_optimizer_step_pre_hook(lambda adam, *_: adam.param_groups[0].update(weight_decay=0.1))
    return Net()


def _resnet50():
    zoo = importlib.import_module({"torch": "torchvision", "oneflow": "flowvision"}[lib.__name__])
    return zoo.models.resnet50()


def resnet50_with_a_wrong_eps():
    net = _resnet50()
    net.layer3[2].bn2.eps = 1e-3
    return net


def resnet50_with_a_wrong_gradient():
    net = _resnet50()
    pool = net.maxpool.forward
    net.maxpool.forward = lambda x: pool(x + (x - x.detach()) * 2**-13)
    return net


def small_swin():
    """Swin as each zoo writes it, with two narrow stages."""
    sizes = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "num_classes": 5}
    zoo = importlib.import_module({"torch": "torchvision", "oneflow": "flowvision"}[lib.__name__])
    if lib.__name__ == "torch":
        return zoo.models.SwinTransformer(
            [4, 4], window_size=[7, 7], stochastic_depth_prob=0, **sizes
        )
    return zoo.models.swin_transformer.SwinTransformer(img_size=112, drop_path_rate=0, **sizes)


def small_swin_with_a_wrong_eps():
    net = small_swin()
    net.layers[0].blocks[1].norm2.eps = 1e-3
    return net


def with_stochastic_depth():
    layers = {"torch": "torchvision.ops", "oneflow": "flowvision.layers"}[lib.__name__]
    net = Net()
    net.drop = importlib.import_module(layers).StochasticDepth(0.2, "row")
    return net


def with_unused_layer():
    net = Net()
    net.spare = nn.Linear(2, 2)
    return net


def renamed():
    net = Net()
    net.heads = net.head
    del net.head
    return net


def not_a_model():
    return 42


def noisy():
    print('{"value": "printed by the model"}')
    os.write(1, b"\x00\xff raw bytes\n")
    return Net()


def sleeps_20_ms():
    return Net(lambda net, x: (time.sleep(0.02), x)[1])


def hangs():
    return Net(lambda net, x: time.sleep(3600))


def is_killed():
    return Net(lambda net, x: os.kill(os.getpid(), signal.SIGKILL))


def asks_for_too_much():
    return Net(lambda net, x: lib.empty(1 << 58))


def aborts_in_float32():
    """In a step of training, which comes after the float64 test."""

    def abort(net, x):
        if x.dtype == lib.float32 and lib.is_grad_enabled():
            print("last words", file=sys.stderr)
            os.abort()
        return x

    return Net(abort)


def aborts_on_one_sample():
    """Only the counters give it one sample."""
    return Net(lambda net, x: os.abort() if x.shape[0] == 1 else x)
