"""Calls all four models with OpenAI's client: python client.py [URL]"""

import sys

from openai import OpenAI

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
client = OpenAI(base_url=f"{url}/v1", api_key="unused")
print("models:", *(model.id for model in client.models.list()))

for model, question in [
    ("smol", "What is the capital of France?"),
    ("helpdesk", "How long is the warranty on a frame?"),
]:
    print(f"{model}: ", end="")
    stream = client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": question}], temperature=0, max_tokens=40, stream=True
    )
    for chunk in stream:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()

vector = client.embeddings.create(model="embed", input="A cat sleeps.").data[0].embedding
print("embed:", len(vector), "numbers")

# OpenAI has no route for reranking, so its client has no method for it.
documents = ["A dog barks.", "A cat sleeps."]
ranking = client.post("/rerank", body={"model": "rerank", "query": "Who sleeps?", "documents": documents}, cast_to=dict)
print("rerank:", documents[ranking["results"][0]["index"]])
