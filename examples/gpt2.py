"""GPT-2 in plain NumPy: train a small character model, or fine-tune distilgpt2 with --pretrained.

The text is Python's own reference manual unless --text names a file.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from stadt import tree
from stadt.optimize import AdamW, cosine_decay, fit, warmup

PRETRAINED = "distilbert/distilgpt2"


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


@dataclass
class Linear:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, x):
        return x @ self.weight + self.bias


@dataclass
class LayerNorm:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * self.weight + self.bias


@dataclass
class Block:
    heads: int
    norm_1: LayerNorm
    attend: Linear
    merge: Linear
    norm_2: LayerNorm
    widen: Linear
    narrow: Linear

    def attention(self, x):
        batch, length, _ = x.shape
        q, k, v = self.attend(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        weights = softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return self.merge((weights @ v).swapaxes(1, 2).reshape(x.shape))

    def __call__(self, x):
        x = x + self.attention(self.norm_1(x))
        return x + self.narrow(gelu(self.widen(self.norm_2(x))))


@dataclass
class GPT2:
    tokens: np.ndarray
    positions: np.ndarray
    blocks: list
    norm: LayerNorm

    def __call__(self, ids):
        x = self.tokens[ids] + self.positions[: ids.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.norm(x) @ self.tokens.T


def loss(model, ids):
    """The cross-entropy of each token, given those before it."""
    scores = model(ids[:, :-1])
    scores = scores - scores.max(axis=-1, keepdims=True)
    chosen = np.take_along_axis(scores, ids[:, 1:, None], axis=-1)[..., 0]
    return np.mean(np.log(np.exp(scores).sum(axis=-1)) - chosen)


def new_model(vocabulary, context, rng, width=64, heads=4, depth=2):
    def linear(inputs, outputs):
        return Linear(rng.normal(0, 0.02, (inputs, outputs)), np.zeros(outputs))

    def norm():
        return LayerNorm(np.ones(width), np.zeros(width))

    def block():
        attention = norm(), linear(width, 3 * width), linear(width, width)
        return Block(heads, *attention, norm(), linear(width, 4 * width), linear(4 * width, width))

    tokens, positions = rng.normal(0, 0.02, (vocabulary, width)), rng.normal(0, 0.02, (context, width))
    return tree.f32(GPT2(tokens, positions, [block() for _ in range(depth)], norm()))


def pretrained_model():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(PRETRAINED, "config.json")).read_text())
    saved = load_file(hf_hub_download(PRETRAINED, "model.safetensors"))

    def layer(name):
        cls = LayerNorm if "ln_" in name else Linear
        return cls(saved[f"transformer.{name}.weight"], saved[f"transformer.{name}.bias"])

    parts = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"
    blocks = [Block(config["n_head"], *(layer(f"h.{k}.{part}") for part in parts)) for k in range(config["n_layer"])]
    return GPT2(saved["transformer.wte.weight"], saved["transformer.wpe.weight"], blocks, layer("ln_f"))


def pretrained_tokens(text):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(PRETRAINED).compile()
    return np.array(tokenizer.encode(text).ids), tokenizer.decode


def character_tokens(text):
    alphabet, ids = np.unique(list(text), return_inverse=True)
    return ids, lambda ids: "".join(alphabet[ids])


def windows(ids, count, context, rng):
    """Endless batches of random stretches of the text."""
    while True:
        yield ids[rng.integers(len(ids) - context, size=(count, 1)) + np.arange(context + 1)]


def generate(model, ids, length, context, rng):
    ids = list(ids)
    for _ in range(length):
        scores = model(np.array([ids[-context:]]))[0, -1]
        ids.append(np.argmax(scores / 0.7 + rng.gumbel(size=len(scores))))
    return ids


def main(pretrained, text, steps, context, gpu):
    rng = np.random.default_rng(0)
    text = Path(text).read_text("utf-8") if text else "\n".join(topics.values())
    ids, decode = pretrained_tokens(text) if pretrained else character_tokens(text)
    model = pretrained_model() if pretrained else new_model(ids.max() + 1, context, rng)
    rate, batch, steps = (1e-4, 2, steps or 20) if pretrained else (5e-3, 16, steps or 1000)
    train, held_out = np.split(ids, [len(ids) * 9 // 10])
    if len(held_out) <= context:
        raise SystemExit(f"The text has {len(ids)} tokens, and must have over {10 * (context + 1)}.")
    test = next(windows(held_out, 2 * batch, context, rng))
    print(f"{sum(p.size for p in tree.params(model)):,} parameters; held-out loss before: {loss(model, test):.3f}")

    schedule = warmup(cosine_decay(rate, steps), steps // 10)
    batches = windows(train, batch, context, rng)
    if gpu:
        model, batches = tree.to_gpu(model), map(tree.to_gpu, batches)
    model = tree.to_cpu(fit(loss, model, batches, AdamW(schedule, clip_norm=1.0), steps=steps).params)

    print(f"held-out loss after {steps} steps: {loss(model, test):.3f}\n")
    print(decode(generate(model, held_out[:8], 30 if pretrained else 200, context, rng)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help=f"download {PRETRAINED} (350 MB) and fine-tune it")
    parser.add_argument("--text", metavar="FILE")
    parser.add_argument("--steps", type=int, help="default: 1000, or 20 with --pretrained")
    parser.add_argument("--context", type=int, default=64, help="tokens that the model sees at once")
    parser.add_argument("--gpu", action="store_true", help="train on a GPU, with CuPy")
    main(**vars(parser.parse_args()))
