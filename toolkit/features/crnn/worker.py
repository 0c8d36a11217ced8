"""A CRNN with its optimizer and its batches, driven some steps at a time. In a worker."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader

from ...core.errors import InputError
from ...worker.flops.count import Counted, count_macs
from ...worker.runners.eager.adapter import Adapter
from . import checkpoints
from .checkpoints import Checkpoint
from .config import Optimisation
from .feed import Feed
from .optimizers import make_optimizer
from .result import Progress
from .samerun_crnn.decoding import BeamSearch, Read, best_path, words_in
from .samerun_crnn.language import Language, Packed
from .samerun_crnn.lines import CROSS_PX, Design, Line
from .samerun_crnn.networks import build_network
from .samerun_crnn.reader import Decoder, read_lines

_LARGEST_GRADIENT = 5.0
_HISTOGRAM_BINS = 32


def mixed_precision(device: torch.device) -> tuple[torch.dtype, bool]:
    """Return autocast's dtype, and whether the loss must be scaled to keep float16's gradients.

    On a GPU it must: autocast runs cuDNN's RNNs in float16, whatever dtype it is given.
    """
    if device.type != "cuda":
        return torch.bfloat16, False
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16, True


class CrnnWorker:
    """What the host may ask for. `open` reads a checkpoint, and `build` makes the network."""

    _design: Design
    _network: nn.Module
    _decoder: Decoder
    _language: Packed | None
    _half: torch.dtype | None
    _batches: Iterator[dict[str, Tensor]]

    def __init__(self, adapter: Adapter) -> None:
        adapter.prefer_repeatable_kernels()
        self._device = torch.device(adapter.device)
        self._opened: Checkpoint | None = None

    def open(self, path: Path, alphabet: str | None, direction: str | None) -> tuple[Design, Any]:
        self._opened = checkpoints.read_checkpoint(path, alphabet, direction)
        return self._opened.design, self._opened.training

    def build(self, design: Design, seed: int) -> str:
        """Return the digest of its weights."""
        torch.manual_seed(seed)
        self._design = design
        make = self._opened.network if self._opened else build_network
        self._network = make(self._design).to(self._device)
        self.set_language(self._opened.language if self._opened else None)
        return checkpoints.weights_digest(self._network)

    def set_language(self, language: Packed | None) -> None:
        self._language = language
        self._costs = None if language is None else Language(language)
        self.decode_by(is_greedy=False, words=[])

    def decode_by(self, is_greedy: bool, words: list[str]) -> None:
        self._decoder = best_path
        if not is_greedy and (words or self._costs):
            drawn = {part for word in words for part in words_in(self._design.reordered(word)[0])}
            self._decoder = BeamSearch(self._design.alphabet, self._costs, drawn)

    def read(self, lines: list[Line]) -> list[Read]:
        return read_lines(self._design, self._network, lines, self._decoder)

    def export(self, path: Path, metadata: dict[str, str]) -> None:
        """The TorchScript exporter is the one that leaves an RNN's length free."""
        import onnx

        axes = {"lines": {0: "batch", 2: "length"}, "logits": {0: "batch", 1: "frames"}}
        names: dict[str, Any] = {"input_names": ["lines"], "output_names": ["logits"]}
        line = torch.zeros(1, 1, 128, CROSS_PX)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self._network.eval(), (line,), path, dynamic_axes=axes, dynamo=False, **names
            )
        onnx.helper.set_model_props(model := onnx.load(path), metadata)
        onnx.save(model, path)

    def count_macs(self, length_px: int) -> Counted:
        line = torch.zeros(1, 1, length_px, CROSS_PX, device=self._device)
        return count_macs(self._network, (line,), {})

    def prepare(
        self,
        feed: Feed,
        optimisation: Optimisation,
        first_epoch: int,
        loaders: int,
        amp: bool,
        sync_bn: bool,
    ) -> int:
        """Get ready to train, from the opened checkpoint's state unless that is epoch 0."""
        is_joined = distributed.is_initialized()
        ranks = (distributed.get_rank(), distributed.get_world_size()) if is_joined else (0, 1)
        self._feed = replace(feed, rank=ranks[0], world_size=ranks[1])
        if sync_bn:
            self._network = nn.SyncBatchNorm.convert_sync_batchnorm(self._network)  # type: ignore[no-untyped-call]
        wrap = nn.parallel.DistributedDataParallel
        self._runner = wrap(self._network) if is_joined else self._network
        self._settings = optimisation
        self._optimizer = make_optimizer(self._network, optimisation, amp)
        self._half, is_scaled = mixed_precision(self._device) if amp else (None, False)
        self._scaler = torch.GradScaler(self._device.type, enabled=is_scaled)
        if first_epoch and self._opened:
            groups = self._optimizer.state_dict()["param_groups"]
            self._optimizer.load_state_dict(
                {"state": self._opened.optimizer, "param_groups": groups}
            )
            if scale := self._opened.training.get("scaler"):
                self._scaler.load_state_dict(scale)
        self._step = first_epoch * self._feed.steps_per_epoch
        # One loader for all epochs, so that none starts with an empty queue.
        numbers = range(first_epoch * self._feed.groups_per_epoch, len(self._feed))
        loader: Any = DataLoader(self._feed, None, sampler=numbers, num_workers=loaders)  # type: ignore[arg-type]
        self._batches = chain.from_iterable(iter(loader))
        return self._feed.steps_per_epoch

    def train(self, steps: int) -> Progress:
        self._runner.train()
        started, waited_s, loss_sum, lines = time.perf_counter(), 0.0, 0.0, 0
        for _ in range(steps):
            asked = time.perf_counter()
            batch = next(self._batches)
            waited_s += time.perf_counter() - asked
            loss_sum += self._learn(batch) * len(batch["lines"])
            lines += len(batch["lines"])
        totals = torch.tensor(
            [loss_sum, lines, waited_s, 1], dtype=torch.float64, device=self._device
        )
        if distributed.is_initialized():
            distributed.all_reduce(totals)
        loss_sum, all_lines, waited_s, ranks = totals.tolist()
        rate, seconds = self._optimizer.param_groups[0]["lr"], time.perf_counter() - started
        loss = loss_sum / all_lines
        return Progress(self._step, loss, rate, int(all_lines), seconds, waited_s / ranks)

    def digest(self) -> str:
        """Return that of the weights, once it is clear that all ranks have the same."""
        if distributed.is_initialized():
            own = int(checkpoints.weights_digest(self._network, buffers=False)[:15], 16)
            ends = torch.tensor([own, -own], device=self._device)
            distributed.all_reduce(ends, distributed.ReduceOp.MAX)
            if ends[0] != -ends[1]:
                raise RuntimeError("the ranks' weights have parted")
        return checkpoints.weights_digest(self._network)

    def histograms(self) -> dict[str, dict[str, Any]]:
        """Count each weight matrix's values in equal bins from -`limit` to `limit`."""
        found = {}
        for name, weights in self._network.named_parameters():
            if weights.ndim > 1:
                values = weights.detach().float().cpu()
                limit = float(values.abs().max()) or 1.0
                counts = values.histc(_HISTOGRAM_BINS, -limit, limit).int().tolist()
                found[name] = {"limit": limit, "deviation": float(values.std()), "counts": counts}
        return found

    def save(self, path: Path, training: dict[str, Any] | None) -> None:
        """Without `training`, write the weights alone."""
        state = self._optimizer.state_dict()["state"] if training else {}
        noted = {**training, "scaler": self._scaler.state_dict()} if training else {}
        weights = self._network.state_dict()
        checkpoint = Checkpoint(self._design, weights, state, noted, self._language)
        checkpoints.write_checkpoint(checkpoint, path)

    def _learn(self, batch: dict[str, Tensor]) -> float:
        rate = self._settings.rate(self._step, self._feed.steps_per_epoch, self._feed.epochs)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        with torch.autocast(self._device.type, self._half, enabled=self._half is not None):
            logits = self._runner(batch["lines"].to(self._device))
        scores = logits.float().log_softmax(2).transpose(0, 1)  # (frames, B, classes)
        # With int32 targets on the CPU, a GPU takes cuDNN's CTC, whose backward pass repeats.
        lengths: Any = batch["lengths"].tolist()
        frames: Any = [len(scores)] * len(lengths)
        loss = nn.functional.ctc_loss(scores, batch["targets"].int(), frames, lengths)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.unscale_(self._optimizer)
        norm = nn.utils.clip_grad_norm_(self._network.parameters(), _LARGEST_GRADIENT)
        # The scaler provokes overflows, and skips their steps.
        if not (loss.isfinite() and (norm.isfinite() or self._scaler.is_enabled())):
            raise InputError(self._why_not_finite(loss, logits, rate))
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._step += 1
        return float(loss.detach())

    def _why_not_finite(self, loss: Tensor, logits: Tensor, rate: float) -> str:
        """Labels cannot be the cause: each batch is long enough for all of its own."""
        sizes = {
            n: float(p.detach().abs().max().nan_to_num(float("inf")))
            for n, p in self._network.named_parameters()
        }
        name = max(sizes, key=sizes.__getitem__)
        what = "gradient" if loss.isfinite() else "loss"
        where = "backward" if logits.isfinite().all() else "forward"
        return (
            f"The {what} is not finite at step {self._step + 1}: the {where} pass overflowed, with "
            f"{name} at {sizes[name]:.3g} and a learning rate of {rate:.3g}. "
            f"Lower --lr{', or turn --amp off' if self._half else ''}."
        )
