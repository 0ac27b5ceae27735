# /// script
# requires-python = ">=3.10"
# dependencies = ["tokenizers==0.23.3"]
# ///
"""Trains small tokenizers, and saves the ids that the tokenizers package gives for a corpus."""

import json
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
# Odd and even, since the two halves of a long pair share what the special tokens leave.
MAX_LENGTHS = [23, 24]
TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "Crème brûlée, naïve façade, Ångström, İstanbul, Straße",
    "cafe\u0301 and caf\u00e9, \ufb01ne \uff37ide",
    "東京は日本の首都です。你好，世界！한국어",  # noqa: RUF001 - the full-width marks are the point
    "I 💙 emoji 👩‍👩‍👧 🇸🇪 👍🏽",
    "nul\0inside, bell\a, escape\x1b[0m, \u200bzero width\ufeff\0",
    "tabs\tand\r\nnew lines\u00a0 \u2028 ",
    "",
    " ",
    "[SEP] and </s> and <pad> in the text",
    "unseen: ᚠᚢᚦ Ж",
    "x" * 150,
    "over and over the dog " * 30,
    "the fox jumps again " * 50,
]
TRAINING = TEXTS[:7] * 3


def wordpiece():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = ["[UNK]", "[CLS]", "[SEP]", "[FILL]"]
    tokenizer.train_from_iterator(TRAINING, trainers.WordPieceTrainer(vocab_size=200, special_tokens=specials))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
    )
    # Only the pad id of these stored settings may have any effect.
    tokenizer.enable_padding(pad_id=3, pad_token="[FILL]", length=128)
    tokenizer.enable_truncation(8)
    return tokenizer, 3


def bpe():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=340, special_tokens=["<s>", "<pad>", "</s>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator(TRAINING, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer, 1


def unigram():
    """It has neither a pad token nor a post-processor."""
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(vocab_size=160, special_tokens=["</s>", "<unk>"], unk_token="<unk>")
    tokenizer.train_from_iterator(TRAINING, trainer)
    return tokenizer, 0


def case(tokenizer, name, texts, others=None):
    if others is None:
        encodings = tokenizer.encode_batch(texts)
    else:
        encodings = tokenizer.encode_batch([(texts[row % len(texts)], other) for row, other in enumerate(others)])
    outputs = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
    }
    return {"name": name, "text": texts, "text_pair": others, "outputs": outputs}


def main():
    suites = []
    for train in (wordpiece, bpe, unigram):
        tokenizer, pad_id = train()
        file = f"{train.__name__}.json"
        tokenizer.save(str(HERE / file), pretty=False)
        tokenizer = Tokenizer.from_file(str(HERE / file))
        tokenizer.enable_padding(pad_id=pad_id)
        long, longer = TEXTS[-2:]
        for max_length in [*MAX_LENGTHS, 96]:
            tokenizer.enable_truncation(max_length)
            if max_length in MAX_LENGTHS:
                cases = [case(tokenizer, "long pairs", [long, longer, long, "", long], [longer, long, long, long, "a"])]
            else:
                cases = [
                    case(tokenizer, "singles", TEXTS),
                    case(tokenizer, "short", ["the dog", ""]),
                    case(tokenizer, "pairs", TEXTS, TEXTS[::-1]),
                    case(tokenizer, "one text for all pairs", TEXTS[:1], TEXTS[5:8]),
                ]
            suites.append({"tokenizer": file, "max_length": max_length, "cases": cases})
    lines = ",\n".join(json.dumps(suite, separators=(",", ":")) for suite in suites)
    (HERE / "expected.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
