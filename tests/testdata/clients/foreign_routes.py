"""Calls the rerank and transcription routes of the gateway at argv[1], with Cohere's and OpenAI's clients."""

import io
import sys
import wave

import cohere
import openai

URL = sys.argv[1]
QUERY, DOCUMENTS = "a b", ["c", "a b c", "b"]

v1, v2 = cohere.Client(api_key="unused", base_url=URL), cohere.ClientV2(api_key="unused", base_url=URL)
ranked = v2.rerank(model="overlap", query=QUERY, documents=DOCUMENTS, top_n=2, max_tokens_per_doc=4000)
assert [(row.index, row.relevance_score) for row in ranked.results] == [(1, 1), (2, 0.5)], ranked
ranked = v1.rerank(model="listwise", query=QUERY, documents=[{"text": d} for d in DOCUMENTS], return_documents=True)
assert [(row.document.text, row.relevance_score) for row in ranked.results] == [("c", 3), ("b", 3), ("a b c", 0.6)]
try:
    v2.rerank(model="vectors", query=QUERY, documents=DOCUMENTS)
except cohere.BadRequestError as error:
    assert "is no reranker" in error.body["message"], error
else:
    raise AssertionError("an embedder has reranked")

audio = io.BytesIO()
with wave.open(audio, "wb") as recording:
    recording.setparams((1, 2, 16000, 0, "NONE", ""))
    recording.writeframes(bytes(2 * 16000 * 45))  # More than one message holds.

client = openai.OpenAI(base_url=URL + "/v1", api_key="unused", max_retries=0)
assert [model.id for model in client.models.list()] == ["listener", "listwise", "overlap", "search", "vectors"]


def transcribe(**options):
    return client.audio.transcriptions.create(model="listener", file=("a.wav", audio.getvalue()), **options)


plain = transcribe()
assert (plain.text, plain.usage.seconds) == (".wav None", 45), plain
assert transcribe(response_format="text", prompt="Ada", temperature=0) == ".wav Ada\n"
verbose = transcribe(response_format="verbose_json", language="de", timestamp_granularities=["segment"])
assert (verbose.language, verbose.duration, verbose.segments[0].id, verbose.segments[0].end) == ("de", 45, 0, 45)
assert transcribe(response_format="srt") == "1\n00:00:00,000 --> 00:00:45,000\n.wav None\n\n"
assert transcribe(response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> ")
try:
    transcribe(temperature=0.5)
except openai.BadRequestError as error:
    assert 'does not take "temperature"' in error.message, error
else:
    raise AssertionError("a temperature was ignored")
print("passed")
