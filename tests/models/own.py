"""Models as users bring them, in either framework: integer inputs, several outputs, other names."""

from tiny import Net, lib, nn


class Tagger(nn.Module):
    """Token ids and a mask in; a dict of per-token tags, a pooled vector and integers out."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 6)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.Tanh()) for _ in range(2)
        )
        self.scale = nn.Parameter(lib.ones(1, 1, 6))
        self.out = nn.Linear(6, 3)

    def forward(self, ids, mask):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        x = x * self.scale * mask.unsqueeze(-1).to(x.dtype)
        tags = self.out(x)
        return {"tags": tags, "pooled": x.sum(1, keepdim=True), "best": tags.argmax(-1)}


class Unit(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.fc, self.norm, self.act = nn.Linear(6, 6), nn.LayerNorm(6, eps=eps), nn.Tanh()

    def forward(self, x):
        return self.act(self.norm(self.fc(x)))


class TaggerPort(nn.Module):
    """Other names in another order, a transposed weight, a flat scale and a buffer of its own."""

    def __init__(self, eps=1e-5, pool=lambda x: x.sum(1, keepdim=True)):
        super().__init__()
        self.kernel, self.offset = nn.Parameter(lib.zeros(6, 3)), nn.Parameter(lib.zeros(3))
        self.gain = nn.Parameter(lib.ones(6))
        self.blocks = nn.ModuleList([Unit(1e-5), Unit(eps)])
        self.table = nn.Embedding(11, 6)
        self.register_buffer("one", lib.ones(1))
        self.pool = pool

    def forward(self, tokens, mask):
        x = self.table(tokens) * self.one
        for block in self.blocks:
            x = block(x)
        x = x * self.gain * mask.unsqueeze(-1).to(x.dtype)
        tags = lib.matmul(x, self.kernel) + self.offset
        return {"best": tags.argmax(-1), "pooled": self.pool(x), "tags": tags}


def tagger():
    return Tagger()


def tagger_port():
    return TaggerPort()


def tagger_port_with_a_wrong_eps():
    return TaggerPort(eps=1e-3)


def tagger_port_with_a_wrong_pool():
    return TaggerPort(pool=lambda x: x.mean(1, keepdim=True))


class TwoHeads(Net):
    """Its first output looks like class scores, as a VAE's mean does."""

    def __init__(self, factor=1.0):
        super().__init__()
        self.second, self.factor = nn.Linear(5, 5), factor

    def forward(self, x):
        mean = super().forward(x)
        return mean, self.second(mean) * self.factor


def two_heads():
    return TwoHeads()


def wrong_second_head():
    return TwoHeads(1.01)


class WithFeatures(Net):
    def forward(self, x):
        return super().forward(x), x


def with_features():
    return WithFeatures()


class Tied(nn.Module):
    """One weight under two names, and one layer used twice."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(lib.tanh(self.first(lib.tanh(self.first(x)))))


def tied():
    return Tied()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 5, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.lstm(x)


def recurrent():
    return Recurrent()


class Float32Only(Net):
    """PyTorch raises for it in float64, and OneFlow aborts."""

    def forward(self, x):
        return super().forward(x.float())


def float32_only():
    return Float32Only()


def float32_only_with_a_wrong_eps():
    return Float32Only(eps=1e-2)


def float32_only_with_a_wrong_gradient():
    return Float32Only(lambda net, x: x + (x - x.detach()) / 64)


def wrong_when_compiled():
    return Net(lambda net, x: x * 2 if lib.compiler.is_compiling() else x)
