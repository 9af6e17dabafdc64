"""Embed sentences of the standard library's docstrings with all-MiniLM-L6-v2, through ONNX.

Usage: embed_sentences.py COUNT OUTPUT_FILE, in the peers' environment.
"""

import ast
import re
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX copy of sentence-transformers/all-MiniLM-L6-v2
BATCH_SIZE = 64


def iterate_sentences():
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if {"test", "site-packages"} & set(path.relative_to(root).parts):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = " ".join((ast.get_docstring(node) or "").split())
                yield from (part for part in re.split(r"(?<=\.) ", text) if 20 < len(part) < 120)


def embed_sentences(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    for start in range(0, len(sentences), BATCH_SIZE):
        encodings = tokenizer.encode_batch(sentences[start : start + BATCH_SIZE], padding=Padding())
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        yield (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


if __name__ == "__main__":
    distinct = list(dict.fromkeys(iterate_sentences()))[: int(sys.argv[1])]
    np.save(sys.argv[2], np.vstack([*embed_sentences(sorted(distinct, key=len))]))
