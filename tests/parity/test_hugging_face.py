"""Hugging Face's own models: six architectures from tiny configs, and one with its real weights."""

import copy
import linecache
import os
import re

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the hub's client is imported

import huggingface_hub
import pytest
import torch
import transformers
from models import minilm_port
from torch import nn

from toolkit import api

WORDS = 50
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = SIZES | {"vocab_size": WORDS, "num_key_value_heads": 2, "max_position_embeddings": 64}
GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64, "vocab_size": WORDS}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": WORDS}


def tokens(lengths=(9, 6, 4), prefix="", side="right"):
    ids = torch.randint(3, WORDS, (len(lengths), max(lengths)), generator=torch.manual_seed(2))
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask if side == "right" else mask.flip(1)
    return {f"{prefix}input_ids": ids * mask, f"{prefix}attention_mask": mask}


def images():
    return {"pixel_values": torch.randn(3, 3, 16, 16, generator=torch.manual_seed(2))}


# The class, its config and its inputs.
ARCHITECTURES = {
    "bert": ("BertForMaskedLM", SIZES | {"vocab_size": WORDS}, tokens),
    "gpt2": ("GPT2LMHeadModel", GPT2 | {"bos_token_id": 1, "eos_token_id": 2}, tokens),
    "llama": ("LlamaForCausalLM", DECODER, tokens),
    "t5": ("T5ForConditionalGeneration", T5, lambda: tokens() | tokens((5, 5, 3), "decoder_")),
    "vit": ("ViTForImageClassification", SIZES | {"image_size": 16, "patch_size": 4}, images),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, tokens),
}


def build(architecture, attention="eager", seed=0, **changes):
    name, config, _ = ARCHITECTURES[architecture]
    kind = getattr(transformers, name)
    torch.manual_seed(seed)
    return kind(kind.config_class(**config | changes, attn_implementation=attention))


def compare(architecture, candidate, mode="auto"):
    inputs = ARCHITECTURES[architecture][2]()
    return api.compare(build(architecture), candidate, inputs=inputs, mode=mode, steps=1)


def assert_blames(result, layers):
    assert result.parity.verdict == "mismatch", result
    assert {fault.layer for fault in result.parity.faults} == set(layers), result
    assert result.parity.location_error is None
    for fault in result.parity.faults:
        place = re.fullmatch(r"(.+\.py):(\d+)", fault.source or "")
        assert place and linecache.getline(place[1], int(place[2])).strip(), fault


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sdpa_attention_can_replace_eager_attention(architecture):
    result = compare(architecture, build(architecture, "sdpa", seed=1))
    assert result.parity.verdict == "match", result
    exact = "float32" if architecture == "mixtral" else "float64"  # grouped_mm has no float64
    assert {exact, "training", "probes"} <= {stage.name for stage in result.parity.stages}


def test_left_padding_matches_although_it_gives_nan_in_float64():
    """Eager attention takes its softmax in float32, where a masked float64 row is all -inf."""
    reference, inputs = build("llama"), tokens(side="left")
    assert reference(**inputs).logits.isfinite().all()
    result = api.compare(reference, build("llama", seed=1), inputs=inputs, steps=1)
    assert result.parity.verdict == "match", result


def test_an_option_among_the_inputs_reaches_the_keywords_of_forward():
    inputs = tokens() | {"output_hidden_states": True}
    result = api.compare(build("bert"), build("bert"), inputs=inputs, mode="infer", steps=1)
    assert result.parity.verdict == "match", result


def test_a_window_that_no_input_reaches_is_untested_although_the_cache_holds_its_size():
    reference, candidate = (build("mixtral", sliding_window=size) for size in (4096, 512))
    result = api.compare(reference, candidate, inputs=tokens(), mode="infer", steps=1)
    assert result.parity.verdict == "match", result
    assert any("sliding_window" in text for text in result.parity.untested), result


# The faulty layer, and the attribute to change in it. Without one, the whole layer is replaced.
FAULTS = [
    ("bert", "bert.encoder.layer.1.intermediate.intermediate_act_fn", None, nn.GELU("tanh")),
    ("bert", "bert.encoder.layer.0.output.dropout", "p", 0.2),
    ("gpt2", "transformer.h.1.attn", "scaling", 1.0),
    ("gpt2", "transformer.h.0.ln_2", "eps", 1e-6),
    ("llama", "model.layers.1.post_attention_layernorm", "variance_epsilon", 1e-5),
    ("t5", "decoder.block.1.layer.1.EncDecAttention", "scaling", 8**-0.5),
    ("t5", "encoder.block.0.layer.0.SelfAttention", "relative_attention_max_distance", 16),
    ("vit", "vit.layers.0.mlp.activation_fn", None, nn.SiLU()),
    ("vit", "vit.layers.1.attention", "scaling", 32**-0.5),
    ("mixtral", "model.layers.1.mlp.gate", "top_k", 1),
]


@pytest.mark.parametrize(("architecture", "layer", "attribute", "value"), FAULTS)
def test_a_planted_fault_is_blamed_on_its_layer_alone(architecture, layer, attribute, value):
    candidate = build(architecture, "sdpa")
    if attribute:
        assert getattr(candidate.get_submodule(layer), attribute) != value
        setattr(candidate.get_submodule(layer), attribute, value)
    else:
        candidate.set_submodule(layer, value, strict=True)
    # In training, a wrong attention that has dropout takes seconds of draws to judge.
    mode = "infer" if attribute == "scaling" and architecture != "vit" else "auto"
    assert_blames(compare(architecture, candidate, mode), [layer])


def test_another_rotary_base_is_blamed_on_the_table_and_not_on_its_users():
    candidate = build("llama", rope_parameters={"rope_type": "default", "rope_theta": 5e5})
    assert_blames(compare("llama", candidate), ["model.rotary_emb"])


def test_a_router_that_does_not_normalise_is_blamed_and_not_its_experts():
    candidate = build("mixtral")
    router = candidate.model.layers[0].mlp.gate

    class UnnormalisedRouter(type(router)):
        def forward(self, hidden_states):
            logits, _, chosen = super().forward(hidden_states)
            return logits, logits.float().softmax(-1).gather(-1, chosen), chosen

    router.__class__ = UnnormalisedRouter
    assert_blames(compare("mixtral", candidate), ["model.layers.0.mlp.gate"])


FOUR_BUGS = [
    "encoder.layer.0.intermediate.intermediate_act_fn",
    "encoder.layer.1.output.LayerNorm",
    "encoder.layer.3.attention.self",
    "encoder.layer.4.attention.self",
]


@pytest.fixture(scope="module")
def minilm():
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def sentences():
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["The ferry leaves the harbour at dawn.", "Good night."]
    return dict(tokenizer(texts, padding=True, return_token_type_ids=False, return_tensors="pt"))


def loaded(port, minilm):
    arrays = minilm_port.convert({name: t.numpy() for name, t in minilm.state_dict().items()})
    port.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})
    return port


def compare_port(minilm, port, sentences, route):
    options = {
        "inferred": {},
        "own": {"weights": "own"},
        "convert": {"convert": minilm_port.convert},
    }
    port = loaded(port, minilm) if route == "own" else port
    return api.compare(minilm, port, inputs=sentences, mode="infer", steps=1, **options[route])


def test_the_port_is_right_by_an_independent_check(minilm, sentences):
    with torch.no_grad():
        ours, theirs = loaded(minilm_port.MiniLM(), minilm)(**sentences), minilm(**sentences)
    torch.testing.assert_close(ours, theirs.to_tuple(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("route", ["inferred", "own"])
def test_a_clean_port_of_minilm_matches_without_a_name_map(minilm, sentences, route):
    result = compare_port(minilm, minilm_port.MiniLM(), sentences, route)
    assert result.parity.verdict == "match", result
    assert bool(result.inferred_names) == (route == "inferred")


@pytest.mark.parametrize("route", ["inferred", "convert"])
def test_four_bugs_in_a_port_of_minilm_are_all_located(minilm, sentences, route):
    result = compare_port(minilm, minilm_port.with_four_bugs(), sentences, route)
    assert_blames(result, FOUR_BUGS)
    assert all("minilm_port.py:" in fault.source for fault in result.parity.faults), result


@pytest.mark.thorough
def test_a_published_onnx_file_of_minilm_matches_and_a_changed_reference_does_not(
    minilm, sentences
):
    file = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = {"token_type_ids": torch.zeros_like(sentences["input_ids"]), **sentences}
    assert api.compare(minilm, file, inputs=inputs).parity.verdict == "match"
    changed = copy.deepcopy(minilm)
    changed.encoder.layer[1].attention.self.scaling *= 1.1
    changed.encoder.layer[4].intermediate.intermediate_act_fn = nn.GELU("tanh")
    assert [fault.layer for fault in api.compare(changed, file, inputs=inputs).parity.faults] == [
        "encoder.layer.1.attention.self",
        "encoder.layer.4.intermediate.intermediate_act_fn",
    ]
