"""From a config's `model` to its design. What is not Point Transformer V3 is refused by name."""

from dataclasses import fields, replace
from typing import Any

from ....core.errors import InputError
from ..design import BACKBONES, M1, M2, M3, ORDERS, CloudDesign
from .sections import Section

_MAXIMA = {"depths": 64, "channels": 4096, "num_head": 4096, "patch_size": 65_536}
_MAX_STAGES = 8
_MODEL_KEYS = "type num_classes backbone_out_channels backbone criteria freeze_backbone quantize"
_TRAINING_KEYS = (
    "attn_drop proj_drop drop_path shuffle_orders upcast_attention upcast_softmax quantize"
)
_M2_KEYS = "enc_mode layer_scale mask_token traceable freeze_encoder"
# Beyond those of all backbones. A key that is no field of `CloudDesign` has no effect.
_OWN_KEYS = {
    M1: "pdnorm_bn pdnorm_ln pdnorm_decouple pdnorm_adaptive pdnorm_affine pdnorm_conditions "
    "cls_mode enc_mode",
    M2: _M2_KEYS,
    M3: f"{_M2_KEYS} rope_base dec_rope_enable shift_coords jitter_coords rescale_coords",
}
_NOT_BUILT_IN_M1 = {
    "pdnorm_bn": "norms for each data set",
    "pdnorm_ln": "norms for each data set",
    "cls_mode": "the encoder alone",
    "enc_mode": "the encoder alone",
}
_USUAL_ROPE_BASE = 10_000.0


def design_of(config: Section) -> CloudDesign:
    model = config.section("model")
    backbone = model.section("backbone")
    if not model.values:
        raise InputError("The config sets no `model`. Give one of Pointcept's PTv3 configs.")
    for section, kinds in ((model, ["DefaultSegmentorV2"]), (backbone, BACKBONES)):
        if (found := section.get("type", str)) not in kinds:
            raise InputError(
                f"The config's {section.prefix}type is {found}. Only {', '.join(kinds)} can be "
                "built. Another model can be timed with --model FILE.py:FUNC."
            )
    kind, defaults = found, {field.name: field.default for field in fields(CloudDesign)[1:]}
    shared = [name for name in defaults if name not in _OWN_KEYS[M3].split()]
    model.refuse_others(_MODEL_KEYS.split())
    backbone.refuse_others([*shared, *_TRAINING_KEYS.split(), *_OWN_KEYS[kind].split()])
    for name, what in _NOT_BUILT_IN_M1.items() if kind == M1 else ():
        if backbone.get(name, bool, False):
            raise InputError(f"The config's model.backbone.{name} asks for {what}: not built.")
    undecoded = [
        n for n in shared if n.startswith("dec_") and backbone.get("enc_mode", bool, False)
    ]
    values: dict[str, Any] = {
        name: () if name in undecoded else _field(backbone, name, default)
        for name, default in defaults.items()
    }
    design = CloudDesign(model.get("num_classes", int), **values)
    if kind == M3 and "rope_base" not in backbone:  # whereas None turns the rotation off
        design = replace(design, rope_base=_USUAL_ROPE_BASE)
    _check_stages(design, backbone)
    _check_the_rest(design, model, backbone)
    return design


def _field(backbone: Section, name: str, default: Any) -> Any:
    if isinstance(default, tuple):
        return backbone.several(name, type(default[0]), default)
    return backbone.get(name, float if default is None else type(default), default)


def _check_stages(design: CloudDesign, backbone: Section) -> None:
    stages = len(design.enc_depths)
    if not 1 <= stages <= _MAX_STAGES:
        raise backbone.fault("enc_depths", f"must list 1 to {_MAX_STAGES} stages")
    strides = {2**n for n in range(17)} if design.type == M1 else range(1, 2**16 + 1)
    if len(design.stride) != stages - 1 or not all(s in strides for s in design.stride):
        numbers = "powers of two" if design.type == M1 else "numbers of 1 to 65,536"
        raise backbone.fault("stride", f"must list {stages - 1} {numbers}")
    for half, count in (("enc", stages), ("dec", 0 if design.enc_mode else stages - 1)):
        sizes = {name: getattr(design, f"{half}_{name}") for name in _MAXIMA}
        for name, most in _MAXIMA.items():
            if len(sizes[name]) != count or not all(1 <= size <= most for size in sizes[name]):
                raise backbone.fault(f"{half}_{name}", f"must list {count} numbers of 1 to {most}")
        if any(map(int.__mod__, sizes["channels"], sizes["num_head"])):
            raise backbone.fault(f"{half}_num_head", f"must divide {half}_channels")
        widths = map(int.__floordiv__, sizes["channels"], sizes["num_head"])
        if design.rotates(half) and any(width % 6 for width in widths):
            problem = "must leave each head a multiple of 6 channels, for the rotary positions"
            raise backbone.fault(f"{half}_num_head", problem)
    if not design.enc_mode and design.dec_patch_size != design.enc_patch_size[:-1]:
        problem = "must equal enc_patch_size, because the decoder takes the encoder's patches"
        raise backbone.fault("dec_patch_size", problem)


def _check_the_rest(design: CloudDesign, model: Section, backbone: Section) -> None:
    if not design.order or not set(design.order) <= set(ORDERS):
        raise backbone.fault("order", f"must list some of {', '.join(ORDERS)}")
    if design.enable_rpe and design.enable_flash:
        raise backbone.fault("enable_flash", "must be False with enable_rpe")
    if not 1 <= design.mlp_ratio * min(design.enc_channels + design.dec_channels) <= 16_384:
        raise backbone.fault("mlp_ratio", "must give the narrowest stage 1 to 16,384 channels")
    for section, name in ((model, "num_classes"), (backbone, "in_channels")):
        if not 1 <= getattr(design, name) <= _MAXIMA["channels"]:
            raise section.fault(name, f"must be 1 to {_MAXIMA['channels']}")
    if design.rope_base < 0:
        raise backbone.fault("rope_base", "must not be negative")
    if model.get("backbone_out_channels", int, channels := design.head_channels) != channels:
        what = "the sum of enc_channels" if design.enc_mode else "the last stage's channels"
        raise model.fault("backbone_out_channels", f"must be {channels}, {what}")


def asks_for_binary(config: Section) -> bool:
    model = config.section("model")
    return any(s.get("quantize", bool, False) for s in (config, model, model.section("backbone")))


def class_names(config: Section, count: int) -> list[str]:
    """They only label the picture, so numbers do where they are imported or do not fit."""
    data = config.values.get("data")
    names = data.get("names") if isinstance(data, dict) else None
    if isinstance(names, list) and len(names) == count and all(isinstance(n, str) for n in names):
        return names
    return [f"class {index}" for index in range(count)]


def ignored_label(config: Section) -> int:
    return int(config.section("data").get("ignore_index", int, -1))


def scannet_base() -> dict[str, Any]:
    """Return the settings in which the paper's ScanNet model differs from the defaults."""
    backbone = {
        "type": "PT-v3m1",
        "order": list(ORDERS),
        "enc_patch_size": [1024] * 5,
        "dec_patch_size": [1024] * 4,
    }
    return {"model": {"type": "DefaultSegmentorV2", "num_classes": 20, "backbone": backbone}}
