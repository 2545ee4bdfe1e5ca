"""Generates text with GPT-2, and checks it token for token against transformers' greedy search.

    python examples/generate_text.py "The speed of light is"

One artifact takes the whole prompt and then each new token, and fills its cache in place.
"""

import argparse
from typing import Any

import torch
import transformers

import sunward

MODEL = "openai-community/gpt2"
LONGEST = 256


class Decoder(torch.nn.Module):
    """GPT-2's own layers, around keys and values of [batch, head, position, width]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.body, self.head = model.transformer, model.lm_head

    def forward(self, ids: Any, positions: Any, cache: list[tuple[Any, Any]]) -> Any:
        x = self.body.wte(ids) + self.body.wpe(positions)
        visible = torch.arange(LONGEST) <= positions[:, None]
        for block, (keys, values) in zip(self.body.h, cache, strict=True):
            mixed = block.attn.c_attn(block.ln_1(x)).unflatten(2, (3, keys.shape[1], -1))
            query, key, value = mixed.permute(2, 0, 3, 1, 4)
            keys.index_copy_(2, positions, key)
            values.index_copy_(2, positions, value)
            seen = torch.nn.functional.scaled_dot_product_attention(query, keys, values, visible)
            x = x + block.attn.c_proj(seen.transpose(1, 2).flatten(2))
            x = x + block.mlp(block.ln_2(x))
        return self.head(self.body.ln_f(x[:, -1]))


def empty_cache(config: Any) -> list[tuple[Any, Any]]:
    shape = (1, config.n_head, LONGEST, config.n_embd // config.n_head)
    return [(torch.zeros(shape), torch.zeros(shape)) for _ in range(config.n_layer)]


def generate(model: Any, prompt: Any, count: int) -> list[int]:
    cache = empty_cache(model.config)
    ids, positions = prompt, torch.arange(prompt.shape[1])
    dims = {"ids.1,positions.0": (1, LONGEST)}
    fast = sunward.optimize(Decoder(model).eval(), ids, positions, cache, dims=dims, budget=0)
    tokens: list[int] = []
    while len(tokens) < count and model.config.eos_token_id not in tokens:
        ids = fast(ids, positions, cache).argmax(-1, keepdim=True)
        positions = positions[-1:] + 1
        tokens.append(int(ids))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompt = tokenizer(options.prompt, return_tensors="pt")
    length = prompt.input_ids.shape[1]
    if length == 0 or not 0 < options.tokens <= LONGEST - length:
        parser.error(f"give a prompt and some new tokens, at most {LONGEST} together")
    tokens = generate(model, prompt.input_ids, options.tokens)
    print(options.prompt + tokenizer.decode(tokens))
    greedy = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)
    if tokens != greedy[0, length:].tolist():
        raise SystemExit(f"transformers gives: {tokenizer.decode(greedy[0])}")
    print(f"All {len(tokens)} tokens are those of transformers.")


if __name__ == "__main__":
    main()
