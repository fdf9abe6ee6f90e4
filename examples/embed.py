"""Embed each line of some text files. Needs numpy, onnxruntime, tokenizers 1.x and huggingface_hub.

adryad local examples/embed.py "documents/*.txt" embeddings

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), in the ONNX form that Xenova publishes.
"""

import argparse
import os

import numpy as np

import adryad as ad

MOST_TOKENS = 256  # What the model was made for. It does not see the rest of a longer line.


@ad.per_worker
def model(name):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    def file(path):
        return os.path.join(name, path) if os.path.isdir(name) else hf_hub_download(name, path)

    tokenizer = Tokenizer.from_file(file("tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(MOST_TOKENS), Padding()
    settings = onnxruntime.SessionOptions()
    # Unlike most libraries, it does not look at this variable, which holds the worker's share of the cores.
    settings.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    print(f"loading {name} in process {os.getpid()}")
    return tokenizer.compile(), onnxruntime.InferenceSession(
        file("onnx/model.onnx"), settings, ["CPUExecutionProvider"]
    )


def embed(texts, name):
    tokenizer, network = model(name)
    encoded = tokenizer.encode_batch(texts)
    tokens, mask = (
        np.array([each.ids for each in encoded]),
        np.array([each.attention_mask for each in encoded]),
    )
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    sums = (network.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
    vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return [{"text": text, "embedding": vector.tolist()} for text, vector in zip(texts, vectors, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write each line with its embedding, as JSON Lines.")
    parser.add_argument("text", help="a file, folder or pattern")
    parser.add_argument("out", help="a new folder")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="on Hugging Face, or a folder")
    options = parser.parse_args()

    lines = ad.read_text(options.text).filter(str.strip)
    lines.map_batches(lambda texts: embed(texts, options.model), size=32).write_jsonl(options.out)
