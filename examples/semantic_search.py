"""Semantic search with MiniLM over the summaries of Python's own functions, with `sl.topk` to rank them.

pip install torch transformers
python examples/semantic_search.py "remove a directory and everything in it"
"""

import importlib
import inspect
import sys

import torch
from transformers import AutoModel, AutoTokenizer

import shortlist as sl

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = ("base64", "heapq", "itertools", "json", "math", "os", "random", "shutil", "statistics", "textwrap", "time")
K = 3

queries = sys.argv[1:] or ["remove a directory and everything in it", "the middle value of some numbers"]
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModel.from_pretrained(MODEL)


@torch.inference_mode()
def embed(texts):
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    summed = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(dim=1)
    return torch.nn.functional.normalize(summed)


# Keyed by summary, so that no two entries tie: torch.topk puts equal scores in no particular order.
functions = {
    inspect.getdoc(function).splitlines()[0]: f"{module}.{name}"
    for module in MODULES
    for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine)
    if inspect.getdoc(function) and not name.startswith("_")
}
summaries = list(functions)
similarities = embed(queries) @ embed(summaries).T

best = sl.topk(similarities, K)
for query, scores, indices in zip(queries, best.values.tolist(), best.indices.tolist(), strict=True):
    print(query)
    for score, index in zip(scores, indices, strict=True):
        print(f"  {score:.3f}  {functions[summaries[index]]}: {summaries[index]}")

stock = torch.topk(similarities, K)
assert torch.equal(best.indices, stock.indices) and torch.equal(best.values, stock.values)
print(f"\nThe same ranking of {len(summaries)} functions as torch.topk.")
