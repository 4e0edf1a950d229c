"""Top-k sampling from distilgpt2, with `sl.topk` in the place of `torch.topk`.

pip install torch transformers
python examples/sample_text.py "The best way to learn a language is"
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shortlist as sl

MODEL = "distilbert/distilgpt2"
K, NEW_TOKENS, SEED = 50, 30, 0

prompt = " ".join(sys.argv[1:]) or "The best way to learn a language is"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL)


@torch.inference_mode()
def generate(topk):
    generator = torch.Generator().manual_seed(SEED)
    tokens = tokenizer(prompt, return_tensors="pt").input_ids
    for _ in range(NEW_TOKENS):
        values, indices = topk(model(tokens).logits[:, -1], K)
        choice = torch.multinomial(values.softmax(-1), 1, generator=generator)
        tokens = torch.cat([tokens, indices.gather(-1, choice)], dim=-1)
    return tokenizer.decode(tokens[0])


text = generate(sl.topk)
print(text)

assert text == generate(torch.topk)
print("\nThe same text as with torch.topk.")
