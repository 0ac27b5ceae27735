"""Takes a folder and a group's name. Writes each of its models there, and cases.json, with what the libraries answer.

The Hub's models have a model.yaml that only names them. The local ones are tiny, with random weights, and between them
use every setting that a save can have. The recordings were spoken by Flite's voices slt and rms.
"""

import base64
import io
import json
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

HERE, OUT = Path(__file__).resolve().parent, Path(sys.argv[1])
LONG = "The river runs slowly past the old mill. " * 45 + "Quarterly profits of Siemens beat every forecast. " * 50
TEXTS = [
    "Ada Lovelace lived in London.",
    "",
    "  Hello ",
    LONG,
    "東京は日本の首都です。 Москва — столица России.",
    "Crème brûlée à São Paulo 🚀, naïve Straße",
    "This FILM was dreadful [SEP] and dull.",
]
PAIRS = [("Where did Ada live?", text) for text in TEXTS] + [("", ""), (LONG + " more", LONG), (LONG, LONG + " more")]
# Padding changes this network's answers.
CONTRARY = """
from transformers import BertForSequenceClassification

class Contrary(BertForSequenceClassification):
    def forward(self, input_ids, attention_mask=None, token_type_ids=None):
        outputs = super().forward(input_ids)
        outputs.logits = -outputs.logits
        return outputs
"""
cases = []


def case(model, rows, answers, query="", tolerance=1e-4):
    cases.append({"model": model, "query": query, "rows": rows, "answers": answers, "tolerance": tolerance})


def hub(repo):
    name = repo.split("/")[1]
    (OUT / name).mkdir()
    (OUT / name / "model.yaml").write_text(f"source: hf://{repo}\nruntime: transformers\n")
    return name


def file(data):
    return {"b64": base64.b64encode(data).decode()}


def embed(name, model, query="", **options):
    answers = [{"embedding": model.encode(text, **options).tolist()} for text in TEXTS]
    case(name, [{"text": text} for text in TEXTS], answers, query)


def rank(name, model, query="", **options):
    answers = [{"score": float(model.predict([pair], **options)[0])} for pair in PAIRS]
    case(name, [{"query": first, "document": second} for first, second in PAIRS], answers, query)


def tiny(kind, folder, **options):
    """Saves a cased BERT with 64 positions. Its weights are large enough for every token to matter."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("dslim/bert-base-NER", model_max_length=64)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), max_position_embeddings=64, initializer_range=0.5, **sizes, **options
    )
    kind(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def export(model, folder, output, **inputs):
    """Adds an ONNX file, and spoils PyTorch's weights so that only that can be served."""

    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *values):
            return self.model(**dict(zip(inputs, values, strict=True)))[0]

    ids = torch.tensor([[101, 5, 6, 102], [101, 5, 102, 0]])
    axes = {0: "rows"} if inputs else {0: "rows", 1: "tokens"}
    inputs = inputs or {"input_ids": ids, "attention_mask": (ids > 0).long(), "token_type_ids": ids * 0}
    (folder / "onnx").mkdir()
    torch.onnx.export(
        Positional().eval(),
        tuple(inputs.values()),
        folder / "onnx" / "model.onnx",
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes=dict.fromkeys(inputs, axes),
        dynamo=False,
    )
    (folder / "model.safetensors").write_bytes(b"")


def embeddings():
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    embed(hub(repo), SentenceTransformer(repo))
    (OUT / "shortened").mkdir()
    (OUT / "shortened" / "model.yaml").write_text(
        f"source: hf://{repo}\nruntime: transformers\nparameters: {{dimensions: 32}}\n"
    )
    embed("shortened", SentenceTransformer(repo), truncate_dim=32, normalize_embeddings=True)

    base = tiny(transformers.BertModel, OUT / ".base")
    for name, include_prompt in (("modules-torch", True), ("modules-onnx", False)):
        layers = [
            modules.Transformer(base, max_seq_length=40),
            modules.Pooling(16, modules.Pooling.POOLING_MODES[::-1], include_prompt=include_prompt),
            modules.Dense(96, 24),
            modules.LayerNorm(24),
            modules.Dense(24, 12, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
            modules.Normalize(),
        ]
        prompts = {"query": "Find this: ", "document": "Text: "}
        SentenceTransformer(modules=layers, prompts=prompts, default_prompt_name="document").save(str(OUT / name))
        model = SentenceTransformer(str(OUT / name))
        embed(name, model)
        embed(name, model, "?param.prompt_name=query", prompt_name="query")
    export(model[0].model, OUT / name, "last_hidden_state")

    # As releases before 6 saved it.
    old = OUT / "old-onnx"
    SentenceTransformer(modules=[modules.Transformer(base), modules.Pooling(16)]).save(str(old))
    (old / "sentence_bert_config.json").write_text('{"max_seq_length": 20, "do_lower_case": true}')
    pooling = {"word_embedding_dimension": 16, "pooling_mode_lasttoken": True, "pooling_mode_cls_token": True}
    (old / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    model = SentenceTransformer(str(old))
    embed(old.name, model)
    export(model[0].model, old, "token_embeddings")


def cross_encoders():
    repo = "cross-encoder/ms-marco-MiniLM-L6-v2"
    rank(hub(repo), CrossEncoder(repo))

    folder = OUT / "ranker-onnx"
    CrossEncoder(tiny(transformers.BertForSequenceClassification, OUT / ".ranker", num_labels=1)).save(str(folder))
    model = CrossEncoder(str(folder))
    rank(folder.name, model)
    rank(folder.name, model, "?param.raw_scores=true", activation_fn=torch.nn.Identity())
    export(model.model, folder, "logits")


def classifiers():
    rows = [{"text": text} for text in TEXTS]
    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    pipeline = transformers.pipeline("text-classification", repo)
    case(hub(repo), rows, [pipeline([text], truncation=True)[0] for text in TEXTS])

    folder = OUT / "topics-onnx"
    tiny(transformers.BertForSequenceClassification, folder, num_labels=3, problem_type="multi_label_classification")
    pipeline = transformers.pipeline("text-classification", str(folder))
    case(folder.name, rows, [pipeline([text], truncation=True)[0] for text in TEXTS])
    export(pipeline.model, folder, "logits")

    repo = "dslim/bert-base-NER"
    pipeline = transformers.pipeline("token-classification", repo, aggregation_strategy="simple")
    case(hub(repo), rows, [{"entities": pipeline([text])[0]} for text in TEXTS])


def own_code():
    """The class has a name that transformers knows too, and the weights are in shards."""
    folder = OUT / "own-code"
    tiny(transformers.BertForSequenceClassification, folder, num_labels=3)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.config.auto_map = {"AutoModelForSequenceClassification": "own.Contrary"}
    model.save_pretrained(folder, max_shard_size="1MB")
    (folder / "own.py").write_text(CONTRARY)
    (folder / "model.yaml").write_text("trust_remote_code: true\n")
    pipeline = transformers.pipeline("text-classification", str(folder), trust_remote_code=True)
    assert type(pipeline.model).__name__ == "Contrary"
    case(folder.name, [{"text": text} for text in TEXTS], [pipeline([text], truncation=True)[0] for text in TEXTS])


def images():
    coffee = HERE.parents[2] / "examples" / "photos" / "samples" / "coffee.jpg"
    files, turned, gray = (
        [coffee.read_bytes(), (HERE.parent / "photos" / "cat.png").read_bytes()],
        io.BytesIO(),
        io.BytesIO(),
    )
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.open(coffee).transpose(Image.Transpose.ROTATE_90).save(turned, "JPEG", exif=orientation)
    Image.open(coffee).convert("LA").crop((100, 0, 400, 380)).save(gray, "PNG")
    files[1:1] = [turned.getvalue(), gray.getvalue()]
    rows = [{"image": file(data)} for data in files]

    def answers(pipeline):
        return [pipeline(Image.open(io.BytesIO(data))) for data in files]

    for repo in ("microsoft/resnet-50", "timm/resnet18.a1_in1k"):
        case(hub(repo), rows, [top[0] for top in answers(transformers.pipeline("image-classification", repo))])

    folder = OUT / "pictures-onnx"
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=5)
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50").save_pretrained(folder)
    pipeline = transformers.pipeline("image-classification", str(folder))
    # Without PyTorch, Pillow resizes the image, and rounds a little otherwise.
    case(folder.name, rows, [top[0] for top in answers(pipeline)], tolerance=1e-3)
    export(pipeline.model, folder, "logits", pixel_values=torch.zeros(2, 3, 224, 224))

    repo, rows, files = "facebook/detr-resnet-50", rows[:3], files[:3]
    found = answers(transformers.pipeline("object-detection", repo))
    case(hub(repo), rows, [{"objects": sorted(objects, key=lambda each: -each["score"])} for objects in found])


def speech():
    weather, library = (soundfile.read(HERE / f"{name}.flac", dtype="float32")[0] for name in ("weather", "library"))
    pause = np.zeros(5 * 16000, np.float32)
    long = np.concatenate([weather, pause, library, pause, weather, pause, pause, library])
    assert len(long) > 30 * 16000

    def encode(sound, rate, channels, kind):
        buffer = io.BytesIO()
        soundfile.write(buffer, np.tile(soxr.resample(sound, 16000, rate)[:, None], channels), rate, format=kind)
        return {"audio": file(buffer.getvalue())}

    sounds = [weather, library, long, weather, library]
    forms = [(16000, 1, "FLAC"), (44100, 2, "MP3"), (16000, 1, "WAV"), (48000, 2, "OGG"), (22050, 6, "WAV")]
    rows = [encode(sound, *form) for sound, form in zip(sounds, forms, strict=True)]

    repo = "openai/whisper-tiny"
    pipeline = transformers.pipeline("automatic-speech-recognition", repo)
    heard = [pipeline(sound, return_timestamps=sound is long, generate_kwargs={"num_beams": 1}) for sound in sounds]
    case(hub(repo), rows, [{"text": each["text"].strip(), "language": "en"} for each in heard])
    timed = [pipeline(sound, return_timestamps=True, generate_kwargs={"num_beams": 1}) for sound in (weather, long)]
    segments = [[{"text": c["text"].strip(), "start": c["timestamp"][0]} for c in each["chunks"]] for each in timed]
    case("whisper-tiny", [rows[0], rows[2]], [{"segments": each} for each in segments], "?param.timestamps=true")

    repo = "facebook/wav2vec2-base-960h"
    pipeline = transformers.pipeline("automatic-speech-recognition", repo)
    heard = [pipeline(sound, chunk_length_s=30 if sound is long else 0) for sound in sounds[:3]]
    case(hub(repo), rows[:3], [{"text": each["text"].strip()} for each in heard])


torch.manual_seed(0)
globals()[sys.argv[2]]()
(OUT / "cases.json").write_text(json.dumps(cases, default=float))
