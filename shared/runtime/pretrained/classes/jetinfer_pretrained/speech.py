"""Speech to text, with Whisper or a CTC model such as wav2vec 2.0."""

from typing import Annotated, Any, TypedDict

from .audio import decode
from .base import Floats, Parameters, Saved, flag, number, text
from .networks import load_torch

Recording = Annotated[bytes, "audio/*"]
# A CTC model hears this much at once, and overlapping windows of it beyond that.
CTC_SECONDS = 30
# A CTC model's convolutions need some samples to give anything.
CTC_LEAST_SECONDS = 0.1
# Whisper's context is shared by the prompt and the transcript.
MAX_PROMPT_TOKENS = 223


class Segment(TypedDict):
    start: float
    end: float
    text: str


class Transcript(TypedDict):
    text: str
    duration: float


class TimedTranscript(Transcript):
    language: str
    segments: list[Segment]


class Listener:
    """Has the weights, and decodes recordings for them."""

    def __init__(self, context: Any, auto_class: str) -> None:
        saved = Saved(context)
        self.extractor, self.tokenizer = saved.read("AutoFeatureExtractor"), saved.read("AutoTokenizer")
        self.model = load_torch(saved, auto_class)
        self.rate: int = self.extractor.sampling_rate
        # A request cannot raise this.
        self._max_seconds = number(context.parameters, "max_seconds", 1, 86400)

    def hear(self, data: bytes, row: int) -> Floats:
        try:
            return decode(data, self.rate, self._max_seconds)
        except ValueError as error:
            raise ValueError(f"the audio in row {row} cannot be used: {error}") from None


class CTC:
    """Takes recordings one by one, since many of these models normalise over padding too."""

    def load(self, context: Any) -> None:
        from transformers import AutomaticSpeechRecognitionPipeline

        self._listener = own = Listener(context, "AutoModelForCTC")
        self._pipeline = AutomaticSpeechRecognitionPipeline(
            model=own.model, feature_extractor=own.extractor, tokenizer=own.tokenizer, device=own.model.device
        )

    def predict_batch(self, audio: list[Recording]) -> list[Transcript]:
        return [self._transcribe(self._listener.hear(data, row)) for row, data in enumerate(audio)]

    def _transcribe(self, sound: Floats) -> Transcript:
        seconds = len(sound) / self._listener.rate
        if seconds < CTC_LEAST_SECONDS:
            return Transcript(text="", duration=seconds)
        heard = self._pipeline(sound, chunk_length_s=CTC_SECONDS if seconds > CTC_SECONDS else 0)
        return Transcript(text=heard["text"].strip(), duration=seconds)


class Whisper:
    """Whisper pads every recording to one window of 30 seconds, so those that fit it share a run and lose nothing.

    A longer one runs alone, window after window, each starting where the last timestamp of the one before ended.
    """

    def load(self, context: Any) -> None:
        import transformers

        self._listener = Listener(context, "AutoModelForSpeechSeq2Seq")
        self._model, self._tokenizer = self._listener.model, self._listener.tokenizer
        config = self._model.generation_config
        multilingual = getattr(config, "is_multilingual", False)
        self._languages = {token: name[2:-2] for name, token in config.lang_to_id.items()} if multilingual else {}
        # generate warns at every call about settings that it has made itself.
        transformers.logging.set_verbosity_error()
        self._options(context.parameters)

    def predict_batch(self, audio: list[Recording], parameters: Parameters) -> list[TimedTranscript]:
        options, timestamps = self._options(parameters), flag(parameters, "timestamps")
        answers, short = {}, {}
        for row, data in enumerate(audio):
            sound = self._listener.hear(data, row)
            if len(sound) <= self._listener.extractor.n_samples:
                short[row] = sound
            else:
                (answers[row],) = self._transcribe([sound], options, True, truncation=False, padding="longest")
        if short:
            answers |= zip(short, self._transcribe(list(short.values()), options, timestamps), strict=True)
        return [answers[row] for row in range(len(audio))]

    def _options(self, parameters: Parameters) -> dict[str, Any]:
        import torch
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        options: dict[str, Any] = {"temperature": float(number(parameters, "temperature", 0, 1))}
        # A model that was tuned for one language names it.
        asked = text(parameters, "language") or getattr(self._model.generation_config, "language", None) or ""
        code = TO_LANGUAGE_CODE.get(asked.lower(), asked.lower().strip("<|>"))
        known = sorted(self._languages.values()) or ["en"]
        if code and code not in known:
            raise ValueError(f"language is {asked!r}; this model knows {', '.join(known)}")
        if self._languages:
            options |= {"language": code, "task": getattr(self._model.generation_config, "task", None) or "transcribe"}
        if prompt := text(parameters, "prompt").strip():
            start, *ids = self._tokenizer.get_prompt_ids(prompt, return_tensors="np").tolist()
            options["prompt_ids"] = torch.tensor([start, *ids[-MAX_PROMPT_TOKENS:]], device=self._model.device)
        return options

    def _transcribe(
        self, sounds: list[Floats], options: dict[str, Any], timestamps: bool, **padding: Any
    ) -> list[TimedTranscript]:
        import torch

        rate, languages = self._listener.rate, ["en"] * len(sounds)
        features = self._listener.extractor(
            sounds, sampling_rate=rate, return_tensors="pt", return_attention_mask=True, **padding
        ).to(self._model.device)
        with torch.inference_mode():
            if self._languages:
                languages = [options["language"]] * len(sounds)
                if not options["language"]:
                    detected = self._model.detect_language(features["input_features"])
                    languages = [self._languages[token] for token in detected.tolist()]
                options = options | {"language": languages}
            result = self._model.generate(**features, **options, return_timestamps=timestamps, return_segments=True)
        return [
            self._transcript(segments, language, len(sound) / rate)
            for segments, language, sound in zip(result["segments"], languages, sounds, strict=True)
        ]

    def _transcript(self, found: list[dict[str, Any]], language: str, seconds: float) -> TimedTranscript:
        segments = []
        for segment in found:
            start, end = (min(round(float(segment[edge]), 2), seconds) for edge in ("start", "end"))
            if said := self._read(segment["tokens"].tolist()):
                segments.append(Segment(start=start, end=end, text=said))
        whole = self._read([token for segment in found for token in segment["tokens"].tolist()])
        return TimedTranscript(text=whole, duration=seconds, language=language, segments=segments)

    def _read(self, tokens: list[int]) -> str:
        # Timestamps and the other special tokens come after the end-of-text token.
        words = [token for token in tokens if token < self._tokenizer.eos_token_id]
        return str(self._tokenizer.decode(words)).strip()
