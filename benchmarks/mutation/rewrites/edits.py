"""Rewrites of one architecture, written as edits to its source."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from mutation.architecture import Architecture
from mutation.port import Port
from mutation.rewrites.layouts import Convert, fused, split, without


@dataclass(frozen=True)
class Edit:
    name: str
    description: str
    replacements: dict[str, str]  # an empty replacement deletes the text
    convert: Convert = dict


SDPA = "nn.functional.scaled_dot_product_attention"
DROPOUT_P = "dropout_p=0.1 if self.training else 0.0"
SPLIT_QKV = Edit(
    "split_qkv",
    "three projections for the fused one",
    {
        "self.qkv = nn.Linear(WIDTH, 3 * WIDTH)": (
            "self.wq, self.wk, self.wv = (nn.Linear(WIDTH, WIDTH) for _ in range(3))"
        ),
        "self.qkv(x).chunk(3, dim=-1)": "self.wq(x), self.wk(x), self.wv(x)",
    },
    split("qkv", ["wq", "wk", "wv"]),
)
EINSUM = Edit(
    "einsum",
    "einsum for the attention scores",
    {"q @ k.transpose(-2, -1)": 'torch.einsum("bhid,bhjd->bhij", q, k)'},
)


def functional(layer: str, built: str, function: str) -> Edit:
    replacements = {f"self.{layer} = {built}": "", f"self.{layer}(": f"{function}("}
    return Edit("functional", f"a function for {built}", replacements)


def in_place(replacements: dict[str, str]) -> Edit:
    return Edit("in_place", "in-place operators", replacements)


def reordered(replacements: dict[str, str]) -> Edit:
    return Edit("reordered", "the arithmetic in another order", replacements)


EDITS = {
    "resnet": [
        functional("relu", "nn.ReLU()", "torch.relu"),
        in_place({"nn.ReLU()": "nn.ReLU(inplace=True)", "(x + y)": "(y.add_(x))"}),
        reordered({"(x - self.mean) / self.std": "x / self.std - self.mean / self.std"}),
    ],
    "mobilenet": [
        functional("act", "nn.SiLU()", "F.silu"),
        in_place({"nn.Hardswish()": "nn.Hardswish(inplace=True)", "x + y if": "y.add_(x) if"}),
        Edit("hardtanh", "Hardtanh(0, 6) for ReLU6", {"nn.ReLU6()": "nn.Hardtanh(0.0, 6.0)"}),
    ],
    "unet": [
        in_place({"x + self.conv2(self.act(x))": "self.conv2(self.act(x)).add_(x)"}),
        reordered({"image - 0.5 * self.head(x)": "(2 * image - self.head(x)) / 2"}),
        Edit(
            "table_order",
            "the frequencies come from exp and log",
            {
                "100.0 ** (-torch.arange(4) / 4)": (
                    "(-torch.tensor(100.0).log() * torch.arange(4) / 4).exp()"
                )
            },
        ),
    ],
    "vit": [
        SPLIT_QKV,
        EINSUM,
        reordered({"q @ k.transpose(-2, -1) * self.scale": "(q * self.scale) @ k.mT"}),
        Edit(
            "sdpa",
            "SDPA for the written-out attention",
            {
                "scores = q @ k.transpose(-2, -1) * self.scale": "",
                "scores.softmax(dim=-1) @ v": f"{SDPA}(q, k, v)",
            },
        ),
    ],
    "gpt": [
        SPLIT_QKV,
        Edit(
            "sdpa",
            "causal SDPA, without the mask buffer or the dropout module",
            {
                "self.dropout = nn.Dropout(0.1)\n        self.proj": "self.proj",
                'self.register_buffer("mask", torch.ones(CONTEXT, CONTEXT).tril())': "",
                "scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])": "",
                "scores = scores.masked_fill(self.mask[:length, :length] == 0, -math.inf)": "",
                "self.dropout(scores.softmax(dim=-1)) @ v": (
                    f"{SDPA}(q, k, v, is_causal=True, {DROPOUT_P})"
                ),
            },
            without("mask"),
        ),
        Edit(
            "mask_layout",
            "the mask is boolean, has four axes and marks the hidden positions",
            {
                "torch.ones(CONTEXT, CONTEXT).tril()": (
                    "torch.ones(1, 1, CONTEXT, CONTEXT).triu(1).bool()"
                ),
                "self.mask[:length, :length] == 0": "self.mask[:, :, :length, :length]",
            },
            without("mask"),
        ),
        Edit(
            "written_gelu",
            "the tanh formula for GELU",
            {
                'self.act = nn.GELU(approximate="tanh")': "",
                "self.act(self.widen(x))": "self.widen(x)",
                "self.narrow(x)": (
                    "self.narrow("
                    "x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))"
                ),
            },
        ),
    ],
    "llama": [
        functional("act", "nn.SiLU()", "F.silu"),
        Edit(
            "fused_gate_up",
            "one projection for gate and up",
            {
                "self.gate_proj = nn.Linear(WIDTH, 24, bias=False)": "",
                "self.up_proj = nn.Linear(WIDTH, 24,": "self.gate_up = nn.Linear(WIDTH, 48,",
                "self.gate_proj(x), self.up_proj(x)": "self.gate_up(x).chunk(2, dim=-1)",
            },
            fused(["gate_proj", "up_proj"], "gate_up"),
        ),
        Edit(
            "fused_qkv",
            "one projection for q and the narrower k and v",
            {
                "self.q_proj = nn.Linear(WIDTH, WIDTH,": "self.qkv = nn.Linear(WIDTH, 2 * WIDTH,",
                "self.k_proj = nn.Linear(WIDTH, WIDTH // 2, bias=False)": "",
                "self.v_proj = nn.Linear(WIDTH, WIDTH // 2, bias=False)": "",
                "self.q_proj(x), self.k_proj(x), self.v_proj(x)": (
                    "self.qkv(x).split([WIDTH, WIDTH // 2, WIDTH // 2], dim=-1)"
                ),
            },
            fused(["q_proj", "k_proj", "v_proj"], "qkv"),
        ),
        Edit(
            "written_attention",
            "written-out attention for SDPA",
            {
                "F.scaled_dot_product_attention(q, k, v, attn_mask=visible)": (
                    "(q @ k.mT / HEAD_WIDTH**0.5).masked_fill(~visible, -torch.inf).softmax(-1) @ v"
                )
            },
        ),
        Edit(
            "table_order",
            "the rotary tables are computed in float64, then rounded",
            {
                "torch.arange(0, HEAD_WIDTH, 2)": "torch.arange(0, HEAD_WIDTH, 2).double()",
                "angles.cos()": "angles.cos().float()",
                "angles.sin()": "angles.sin().float()",
            },
        ),
        reordered({"single * torch.rsqrt(power + self.eps)": "single / (power + self.eps).sqrt()"}),
    ],
    "bert": [
        EINSUM,
        functional("act", "nn.GELU()", "nn.functional.gelu"),
        Edit(
            "sdpa",
            "SDPA for the written-out attention",
            {
                "self.dropout = nn.Dropout(0.1)\n        self.output": "self.output",
                "scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5 + mask": "",
                "self.dropout(scores.softmax(dim=-1)) @ v": f"{SDPA}(q, k, v, mask, {DROPOUT_P})",
            },
        ),
        Edit(
            "fused_qkv",
            "one projection for query, key and value",
            {
                "self.query = nn.Linear(WIDTH, WIDTH)": "self.qkv = nn.Linear(WIDTH, 3 * WIDTH)",
                "self.key = nn.Linear(WIDTH, WIDTH)": "",
                "self.value = nn.Linear(WIDTH, WIDTH)": "",
                "self.query(x), self.key(x), self.value(x)": "self.qkv(x).chunk(3, dim=-1)",
            },
            fused(["query", "key", "value"], "qkv"),
        ),
        Edit(
            "mask_layout",
            "the layers get the padding mask as it came, not as a bias with four axes",
            {
                "(1 - attention_mask[:, None, None, :].to(x.dtype)) * -1e9": "attention_mask",
                "** -0.5 + mask": "** -0.5 - 1e9 * (mask == 0)[:, None, None].to(x.dtype)",
            },
        ),
        Edit(
            "tuple_output",
            "a tuple for the dict of outputs",
            {
                '{"hidden": x, "pooled": self.pooler(x, attention_mask)}': (
                    "x, self.pooler(x, attention_mask)"
                )
            },
        ),
    ],
    "seq2seq": [
        functional("act", "nn.Tanh()", "torch.tanh"),
        Edit(
            "einsum",
            "einsum for the weighted sum",
            {
                "(weights[:, :, None] * memory).sum(dim=1)": (
                    'torch.einsum("bt,btd->bd", weights, memory)'
                )
            },
        ),
        Edit(
            "dict_output",
            "a dict for the tuple of outputs",
            {"return scores, alignment": 'return {"scores": scores, "alignment": alignment}'},
        ),
        Edit(
            "time_major",
            "the LSTM takes time as its first axis",
            {
                "batch_first=True, dropout": "dropout",
                "self.lstm(frames)[0]": "self.lstm(frames.transpose(0, 1))[0].transpose(0, 1)",
            },
        ),
    ],
}


def rewrites(architecture: Architecture) -> Iterator[Port]:
    for edit in EDITS.get(architecture.name, []):
        source = architecture.source
        for old, new in edit.replacements.items():
            if old not in source:
                raise ValueError(f"{architecture.path} lacks {old!r}. Update the edit {edit.name}.")
            source = source.replace(old, new)
        build = partial(architecture.edited, edit.name, source)
        yield Port(
            architecture, "rewrite", edit.name, edit.description, build, convert=edit.convert
        )
