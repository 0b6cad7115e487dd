"""One object to train, save, load and run: a backbone, the action module and the codec."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import torch
from torch import Tensor
from transformers import PretrainedConfig, PreTrainedModel
from transformers.utils.generic import ModelOutput

from ..arrays import Flags, Floats, Reals, Rows
from ..checks import whole_number
from ..control.consensus import consensus
from ..control.controller import PlanTerms
from ..control.streaming import StreamingConsensus, require_most_whole
from ..errors import ActionCodec2Error
from ..generation.chunk import ChunkSpec
from ..keys import STEP
from ..limits import MAX_CONSENSUS_SAMPLES
from ..remote import importable
from ..spaces.component import Start
from ..training.aids import ModelAids, quicken
from . import assembling, export, loading, saving
from .action_module import RowModule
from .assembling import Parts
from .backbone import Reading
from .collating import Collator, Items
from .devices import device_of
from .observations import Inputs, anchor_of
from .prompts import Prompter
from .rules import IGNORED, RowRules, members
from .sampling import TEMPERATURE, Draft, log_chances, temperature_for
from .state_encoder import StateEncoder

SAMPLES = 16
# A rate that suits a pretrained backbone hardly moves new modules, so they learn this much faster.
# Their weights are saved divided by it, so it is part of the format.
PACE = 4.0


@dataclass
class PolicyOutput(ModelOutput):
    loss: Tensor | None = None


class Samples(NamedTuple):
    """K rows for one observation.

    Attributes:
        actions: (K, T, D). A row that is not whole is NaN.
        log_probs: (K,), in nats, under the grammar and at the temperature that was used.
        is_whole: (K,), False for a row that ran into `max_tokens`.
    """

    rows: Rows
    actions: Reals
    log_probs: Floats
    is_whole: Flags


class Policy(PreTrainedModel):
    """Turns observations into chunks of actions. Make one with `from_backbone`.

    An observation is a dict with LeRobot's keys: any "observation.images.NAME",
    "observation.state", "observation.environment_state" and "task", and for a family the "robot".
    The policy records which it is trained with, and needs the same from then on.

    Attributes:
        backbone: The transformers model, without its head.
        actions: The action module.
        codec: What the policy's ids mean. It is a copy, so fitting yours again does not change it.
    """

    config_class = PretrainedConfig
    main_input_name = "ids"
    supports_gradient_checkpointing = True
    codec_mark: Tensor

    def __init__(self, parts: Parts) -> None:
        super().__init__(PretrainedConfig())
        # First, since it would give the backbone new weights.
        self.post_init()  # type: ignore[no-untyped-call]
        self.backbone, self.processor, self.codec, self.settings = parts
        settings, codecs = self.settings, members(self.codec)
        self.specs = {
            robot: ChunkSpec(codecs[robot].engine, own["horizon"], own["fps"], own["max_tokens"])
            for robot, own in settings.chunks.items()
        }
        self._prompter = Prompter(self.processor, settings.state_as is None)
        table = self.backbone.get_input_embeddings().weight
        rules = RowRules.of(self.codec, self.specs, settings.decoder_state, settings.pose)
        width = table.shape[1]
        self.take_actions(RowModule(rules, ModelAids(self.codec, width), width, settings.scales))
        self.state_encoder = None
        if settings.state_as == "numbers":
            encoder = StateEncoder(settings.state_size, len(self.specs), width)
            quicken(encoder, self._pace)
            self.state_encoder = encoder.to(table.device)
        # Among the weights, so that resuming with another codec is noticed too.
        mark = assembling.mark_of(settings, self.codec)
        self.register_buffer("codec_mark", mark.to(table.device))

    @classmethod
    def from_backbone(
        cls,
        backbone: Any,
        codec: Any,
        processor: Any = None,
        *,
        horizon: int | None = None,
        fps: float | None = None,
        max_tokens: int | None = None,
        decoder_state: bool = True,
        state_size: int = 128,
        **model_options: Any,
    ) -> Policy:
        """A new policy, ready to train.

        Args:
            backbone: A causal language model, with or without vision: its folder or Hub
                repository, or the model itself with its `processor` or tokenizer.
            codec: An `ActionCodec2` or a `CodecFamily`.
            horizon, fps, max_tokens: As for `ActionModule`.
            decoder_state: False makes a policy that `export` can write as a plain model. It reads
                the state as text, and is not told how far its row has got, so it learns slower.
            state_size: The most numbers in an observation.
            model_options: For the backbone's `from_pretrained`, such as `dtype`.
        """
        chunk = {"horizon": horizon, "fps": fps, "max_tokens": max_tokens}
        sizes = decoder_state, state_size
        policy = cls(assembling.new_parts(backbone, processor, codec, chunk, *sizes, model_options))
        policy.train()
        return policy

    def take_actions(self, actions: RowModule) -> None:
        """Make a new module the policy's own. It serves the library, and may change."""
        # Every id starts equally likely, however long the backbone's hidden states are.
        for parameter in actions.aids.outputs[-1].parameters():
            torch.nn.init.zeros_(parameter)
        quicken(actions, self._pace)
        self.actions = actions.to(self.backbone.device)

    def add_adapter(self, adapter_config: Any) -> None:  # type: ignore[override]
        """Freeze the backbone, and give it a PEFT adapter such as `LoraConfig` describes."""
        self.backbone = assembling.adapted(self.backbone, adapter_config)

    @property
    def collate(self) -> Collator:
        """Turns a list of `ChunkDataset` items into the arguments of `forward`."""
        return Collator(self._prompter, self.actions.rules, self.specs, self.settings)

    def forward(
        self,
        prompt: Mapping[str, Tensor],
        numbers: Tensor,
        robots: Tensor,
        reads: Sequence[Inputs],
        ids: Tensor,
        states: Tensor,
        labels: Tensor,
    ) -> PolicyOutput:
        """The `loss` on what `collate` returned: the mean over all ids, in nats."""
        if "peft_config" in self.__dict__:
            raise ActionCodec2Error(
                "PEFT wraps the whole policy, so it would freeze the action module and save only "
                "part of it. Make a new policy, and call policy.add_adapter(config)."
            )
        if torch.is_grad_enabled():
            for inputs in reads:
                if (known := self.settings.inputs.setdefault(inputs.robot, inputs)) != inputs:
                    raise ActionCodec2Error(f"Some items give {inputs}, and others {known}.")
            if self.state_encoder is not None and self.training:
                self.state_encoder.count(numbers.to(self.device), robots.to(self.device))
        hidden = self._hidden(prompt, numbers, robots, ids, states)
        return PolicyOutput(self.actions.loss(hidden, labels))

    def log_probs(self, items: Items, temperature: float = TEMPERATURE) -> Tensor:
        """The log-probability (B,) that `sample` gives each item's `input_ids`, with gradients."""
        batch = self.collate(items)
        labels, names = batch.pop("labels"), [inputs.robot for inputs in batch.pop("reads")]
        allowed = torch.from_numpy(self.actions.rules.masks(labels.numpy(), names))
        with self._evaluating():
            chances = log_chances(self.actions.logits(self._hidden(**batch)), allowed, temperature)
        labels = labels.to(chances.device)
        each = chances.gather(2, labels.clamp(min=0)[..., None])[..., 0]
        return each.masked_fill(labels == IGNORED, 0).sum(1)

    def act(self, observation: Any, samples: int = SAMPLES, **options: Any) -> Reals:
        """The chunk (T, D), in the robot's units, that several sampled rows agree on.

        A list of observations of one robot gives (B, T, D). The `options` are those of `sample`,
        but with `samples=1` the temperature is 0 by default.
        """
        batch = [observation] if isinstance(observation, Mapping) else observation
        options.setdefault("temperature", temperature_for(samples))
        chunks = []
        for item, (inputs, drawn) in zip(
            batch, self._drawn(batch, samples, **options), strict=True
        ):
            require_most_whole(int(drawn.is_whole.sum()), samples, self.specs[inputs.robot])
            codec, whole = members(self.codec)[inputs.robot], drawn.actions[drawn.is_whole]
            before = {"previous_first_order": item.get(STEP)}
            chunks.append(consensus(codec, whole, anchor_of(item, inputs), **before))
        return chunks[0] if isinstance(observation, Mapping) else np.stack(chunks)

    def terms(self, observation: Mapping[str, Any]) -> PlanTerms:
        """What a `Controller` must know to play this observation's plans."""
        inputs = self.collate.inputs_for(observation)
        spec = self.specs[inputs.robot]
        return PlanTerms(
            members(self.codec)[inputs.robot], spec.horizon, spec.fps, inputs.starts_from
        )

    def plan(
        self, observation: Mapping[str, Any], samples: int = SAMPLES, **options: Any
    ) -> Iterator[Reals]:
        """`act` as a stream: after each id, the frames (n, D) that have become final, often none.

        No frame is taken back. Generation goes only as far as the stream is read.
        """
        batch, (start,) = self._observed([observation], 1)
        options.setdefault("temperature", temperature_for(samples))
        agreement = StreamingConsensus(self.specs[batch["reads"][0].robot], start, samples)
        for drafts in self.write(batch, samples, **options):
            yield agreement.update(drafts)

    def sample(
        self,
        observation: Mapping[str, Any],
        samples: int = SAMPLES,
        *,
        temperature: float = TEMPERATURE,
        generator: torch.Generator | None = None,
    ) -> Samples:
        """Several rows and their chunks. The prompt is read once. Temperature 0 is greedy."""
        options = {"temperature": temperature, "generator": generator}
        return self._drawn([observation], samples, **options)[0][1]

    @torch.no_grad()
    def write(
        self, batch: Mapping[str, Any], samples: int, **options: Any
    ) -> Iterator[list[Draft]]:
        """`ActionModule.write` for what `collate.observed` gave, with `samples` rows for each."""
        whole_number("samples", samples, 1, MAX_CONSENSUS_SAMPLES)
        robots = [inputs.robot for inputs in batch["reads"] for _ in range(samples)]
        anchors = [anchor for anchor in batch["anchors"] for _ in range(samples)]
        reading, context = Reading(self.backbone, batch["prompt"], True), self._context(batch)
        owners = None

        def step(embedded: Tensor, kept: Tensor | None) -> Tensor:
            nonlocal owners
            if owners is None:  # A prompt's rows all open alike, so it is read just once.
                owners = torch.arange(len(context)).repeat_interleave(samples)
                hidden = reading.read(self._inputs(embedded[::samples, None], context))[:, -1]
                reading.take(owners)
                return hidden[owners]
            if kept is not None:
                owners = owners[kept]
                reading.take(kept)
            return reading.read(embedded[:, None] + context[owners])[:, -1]

        with self._evaluating():
            yield from self.actions.write(step, robots, current_state=anchors, **options)

    def save_pretrained(  # type: ignore[override]
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: Mapping[str, Tensor] | None = None,
        **_: Any,
    ) -> None:
        """Write one folder with the weights, the processor, the codec and the settings.

        With an adapter, a backbone that is still as it was loaded is named, and not copied.
        """
        if is_main_process:
            saving.save(self._parts, state_dict or self.state_dict(), save_directory)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Upload that folder as one commit, with the options of the codec's `push_to_hub`."""
        return saving.push(self._parts, self.state_dict(), repo_id, **options)

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, source: str | os.PathLike[str], *, codec: Any = None, **options: Any
    ) -> Policy:
        """Load a policy's folder or Hub repository, or a model that version 0.1 saved with aids.

        Args:
            codec: The one that such a model was trained with. For a policy it is only checked.
            options: `dtype`, `device_map` as one device, `attn_implementation`, and the Hub's,
                such as `revision` and `subfolder`. docs/policy.md has those for older models.
        """
        device = device_of(options.pop("device_map", "cpu"))
        parts, weights = loading.load(os.fspath(source), codec, options)
        policy = cls(parts)
        loading.fill(policy, weights, source)
        torch.nn.Module.to(policy, device)
        policy.train(False)
        return policy

    def load_state_dict(self, state_dict: Mapping[str, Any], *more: Any, **options: Any) -> Any:
        """As torch's, but weights that were trained with another codec are refused."""
        mark = state_dict.get("codec_mark", self.codec_mark)
        if not torch.equal(mark.cpu(), self.codec_mark.cpu()):
            raise ActionCodec2Error(
                "These weights were trained with another codec or horizon, so they give other "
                "motion. Load the checkpoint with Policy.from_pretrained, which brings its own."
            )
        return super().load_state_dict(state_dict, *more, **options)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write a plain model with added tokens, its processor, and the codec in `codec/`.

        It is for tools such as vLLM and TRL, and needs `from_backbone(decoder_state=False)`.
        """
        export.write_plain_model(self._parts, self.actions, folder)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return importable(tuple(super().__reduce_ex__(protocol)))

    @property
    def _pace(self) -> float:
        """A model of version 0.1 stored its aids as they are."""
        return 1.0 if self.settings.state_as is None else PACE

    @property
    def _parts(self) -> Parts:
        return Parts(self.backbone, self.processor, self.codec, self.settings)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        training = [module for module in self.modules() if module.training]
        self.train(False)
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def _context(self, batch: Mapping[str, Any]) -> Tensor:
        """What is added to every embedding of a row, (B, 1, width or 1)."""
        numbers, robots = batch["numbers"].to(self.device), batch["robots"].to(self.device)
        if self.state_encoder is None:
            return torch.zeros(len(numbers), 1, 1, device=self.device)
        context: Tensor = self.settings.scales[0] * self.state_encoder(numbers, robots)[:, None]
        return context

    def _inputs(self, embedded: Tensor, context: Tensor) -> Tensor:
        """With no numbers to carry, a row has no opening, and the prompt predicts its first id."""
        return (embedded + context)[:, self.state_encoder is None :]

    def _hidden(
        self,
        prompt: Mapping[str, Tensor],
        numbers: Tensor,
        robots: Tensor,
        ids: Tensor,
        states: Tensor,
    ) -> Tensor:
        context = self._context({"numbers": numbers, "robots": robots})
        embedded = self._inputs(self.actions(ids, states), context)
        return Reading(self.backbone, prompt, False).read(embedded)[:, -ids.shape[1] :]

    def _observed(self, items: Items, samples: int) -> tuple[dict[str, Any], list[Start]]:
        """The batch, and what each item's rows are decoded from, both checked."""
        whole_number("samples", samples, 1, MAX_CONSENSUS_SAMPLES)
        batch, starts = self.collate.observed(items), []
        for item, inputs, anchor in zip(items, batch["reads"], batch["anchors"], strict=True):
            if self.settings.inputs and inputs.robot not in self.settings.inputs:
                raise ActionCodec2Error(
                    f"The policy was never trained on the robot {inputs.robot!r}."
                )
            starts.append(self.specs[inputs.robot].start(anchor, item.get(STEP), samples))
        return batch, starts

    def _drawn(self, items: Items, samples: int, **options: Any) -> list[tuple[Inputs, Samples]]:
        (batch, starts), drawn = self._observed(items, samples), []
        (drafts,) = deque(self.write(batch, samples, **options), maxlen=1)
        for index, (inputs, start) in enumerate(zip(batch["reads"], starts, strict=True)):
            own, spec = drafts[index * samples : (index + 1) * samples], self.specs[inputs.robot]
            rows, is_whole = [each.ids for each in own], np.array([each.is_whole for each in own])
            cut = dict.fromkeys(np.flatnonzero(~is_whole).tolist(), "It was cut.")
            decoded = spec.decode_each(
                rows, None, start, spec.engine.definition.dtype, "return" if cut else "raise", cut
            )
            log_probs = np.array([each.log_prob for each in own])
            drawn.append((inputs, Samples(rows, decoded.actions, log_probs, is_whole)))
        return drawn
