"""Small text tokenizers whose last ids are free for actions, as PaliGemma's are."""

import io
import string

SIZE = 2400
_WORDS = ["Action", "Task", "State"]


def transformers_tokenizer(size=SIZE):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *_WORDS, *string.printable]
    pieces += [f"<unused{index}>" for index in range(size - len(pieces))]
    inner = Tokenizer(models.WordLevel({piece: at for at, piece in enumerate(pieces)}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex("|".join([*_WORDS, r"[\s\S]"])), "isolated")
    inner.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 2)])
    names = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    return PreTrainedTokenizerFast(tokenizer_object=inner, **names)


def sentencepiece_tokenizer():
    import sentencepiece

    rare = [chr(0x4E00 + index) for index in range(SIZE)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([string.printable] * 9 + rare),
        model_writer=model,
        model_type="char",
        vocab_size=SIZE,
        character_coverage=1.0,
        normalization_rule_name="identity",
        user_defined_symbols=["\n"],
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


class CharacterPieces:
    """SentencePiece's interface, for when neither library is installed."""

    def __init__(self, size=SIZE):
        self._size = size

    def vocab_size(self):
        return self._size

    def bos_id(self):
        return 2

    def eos_id(self):
        return 1

    def encode(self, text):
        return [3 + ord(character) for character in text]
