"""Decodes a WAV file, and says what it was given."""

import wave
from pathlib import Path
from typing import TypedDict


class Segment(TypedDict):
    start: float
    end: float
    text: str


class Transcript(TypedDict):
    text: str
    language: str
    duration: float
    segments: list[Segment]


class Model:
    def predict(self, audio: Path, language: str = "en", prompt: str | None = None) -> Transcript:
        with wave.open(str(audio)) as recording:
            seconds = recording.getnframes() / recording.getframerate()
        text = f"{audio.suffix} {prompt}"
        return {
            "text": text,
            "language": language,
            "duration": seconds,
            "segments": [{"start": 0, "end": seconds, "text": text}],
        }
