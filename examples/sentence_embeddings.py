"""Serve MiniLM from its ONNX file, and rank sentences by how near they are to a question.

pip install 'flowlane[onnx]' huggingface_hub 'tokenizers>=1'
"""

import numpy as np
from demo import service
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import flowlane

MODEL = "Xenova/all-MiniLM-L6-v2"
QUESTION = "I can't sign in to my account"
SENTENCES = [
    "The train to the airport leaves every ten minutes",
    "Bake the bread until its crust is golden",
    "How to reset a forgotten password and log in again",
    "Our invoices are sent on the first of the month",
    "The app crashes when I open the camera",
]


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    rows = tokenizer.encode_batch(sentences)
    ids = np.array([row.ids for row in rows], np.int64)
    mask = np.array([row.attention_mask for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    inputs = tokenize([QUESTION, *SENTENCES])
    with service() as url, flowlane.Client(url) as client:
        graph = client.register(hf_hub_download(MODEL, "onnx/model.onnx"))
        tokens = client.run(graph["id"], inputs)["last_hidden_state"]

    # A sentence is the sum of its tokens, without the padding, scaled to unit length.
    vectors = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    question, *others = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    print(QUESTION)
    for score, sentence in sorted(zip(np.dot(others, question), SENTENCES), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
