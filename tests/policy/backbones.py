"""Tiny random backbones of several kinds, each with a real processor of its kind."""

import string

import numpy as np
import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from actioncodec2.policy import Policy
from actioncodec2.training import ChunkDataset
from tests.small_codecs import recordings, small_codec

KINDS = ["smolvlm", "qwen3_vl", "paligemma", "llama"]
SEEING = KINDS[:3]
CAMERA = "observation.images.top"
_TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
_TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "patch_size": 8}
_VISION |= {"num_attention_heads": 2, "image_size": 16}
_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}<eos>:"
)


def tokenizer(*special):
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *string.printable]
    inner = Tokenizer(models.WordLevel({piece: at for at, piece in enumerate(pieces)}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    names = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    own = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **names)
    own.add_tokens(list(special), special_tokens=True)
    return own


class QwenProcessor(transformers.Qwen3VLProcessor):
    """Qwen's, less its video processor, which needs torchvision."""

    def __init__(self, image_processor=None, tokenizer=None, chat_template=None, **options):
        transformers.ProcessorMixin.__init__(
            self, image_processor, tokenizer, chat_template=chat_template
        )
        for name in ("image_pad", "video_pad", "vision_start", "vision_end"):
            token, name = f"<|{name}|>", name.removesuffix("_pad")
            setattr(self, f"{name}_token", token)
            setattr(self, f"{name}_token_id", tokenizer.convert_tokens_to_ids(token))


transformers.AutoProcessor.register(transformers.Qwen3VLConfig, QwenProcessor, exist_ok=True)


def _smolvlm():
    size = {"longest_edge": 16}
    images = transformers.Idefics3ImageProcessorPil(
        size=size, max_image_size=size, do_image_splitting=False
    )
    processor = transformers.Idefics3Processor(
        images, tokenizer("<global-img>"), 1, _TEMPLATE.replace("IMAGE", "<image>")
    )
    text = _TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)}
    config = transformers.Idefics3Config(
        text_config=text | {"pad_token_id": 0},
        vision_config=_VISION,
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    return transformers.Idefics3ForConditionalGeneration(config), processor


def _qwen3_vl():
    names = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    size = {"shortest_edge": 16**2, "longest_edge": 64**2}
    images = transformers.Qwen2VLImageProcessorPil(patch_size=4, size=size)
    processor = QwenProcessor(
        images, tokenizer(*names), _TEMPLATE.replace("IMAGE", "".join(names[:3]))
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"patch_size": 4, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    keys = ("vision_start", "image", "vision_end", "video")
    ids = zip(keys, processor.tokenizer.convert_tokens_to_ids(names), strict=True)
    config = transformers.Qwen3VLConfig(
        text_config=_TEXT | {"vocab_size": len(processor.tokenizer), "rope_parameters": rope},
        vision_config=vision | {"num_position_embeddings": 16},
        **{f"{key}_token_id": token for key, token in ids},
    )
    return transformers.Qwen3VLForConditionalGeneration(config), processor


def _paligemma():
    images = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    images.image_seq_length = 4
    processor = transformers.PaliGemmaProcessor(images, tokenizer())
    config = transformers.PaliGemmaConfig(
        text_config=_TEXT | {"model_type": "gemma", "vocab_size": len(processor.tokenizer)},
        vision_config=_VISION | {"vision_use_head": False},
        image_token_index=processor.image_token_id,
        projection_dim=32,
        hidden_size=32,
    )
    return transformers.PaliGemmaForConditionalGeneration(config), processor


def _llama():
    config = transformers.LlamaConfig(vocab_size=len(words := tokenizer()), **_TEXT)
    return transformers.LlamaForCausalLM(config), words


def _text_model(kind, **options):
    sizes = _TEXT | {"vocab_size": len(words := tokenizer()), "pad_token_id": 0, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **sizes, **options)
    return transformers.AutoModelForCausalLM.from_config(config), words


def _gemma2():
    """It caps its logits."""
    return _text_model("gemma2", final_logit_softcapping=2.0)


def _cohere():
    """It scales its logits."""
    return _text_model("cohere")


def backbone(kind):
    """The model with its head, and its processor."""
    torch.manual_seed(0)
    return globals()[f"_{kind}"]()


def new_policy(kind="llama", codec=None, **options):
    model, processor = backbone(kind)
    return Policy.from_backbone(model, codec or small_codec("gripper"), processor, **options)


def picture(index):
    """uint8 (16, 16, 3), bright in a colour of its own."""
    return np.full((16, 16, 3), 255 * np.eye(3)[index % 3], np.uint8)


def items_for(kind="llama", codec=None, count=3):
    """Chunks from one state that differ only in their image, or for a blind model in their task."""
    codec = codec or small_codec("gripper")
    episode = recordings(codec.action_space)[0]
    first = ChunkDataset(codec, [episode], state_noise=0)[5]
    items = []
    for index in range(count):
        chunk = first["actions"].copy()
        chunk[:, 0] += np.linspace(0, 0.3, len(chunk)) * (index - 1)
        own = {"actions": chunk, "input_ids": codec.encode(chunk, first["current_state"])[0]}
        own |= {CAMERA: picture(index), "task": "Go"} if kind in SEEING else {"task": "abc"[index]}
        items.append(first | own)
    return items


def train(policy, items, steps=100, rate=5e-3):
    optimizer = torch.optim.Adam([p for p in policy.parameters() if p.requires_grad], rate)
    batch = policy.collate(items)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = policy(**batch).loss
        loss.backward()
        optimizer.step()
    return loss.item()
