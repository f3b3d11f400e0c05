"""Train a classifier made of plain layer objects on scikit-learn's handwritten digits.

The images are the test set of E. Alpaydin and C. Kaynak's Optical Recognition of Handwritten Digits, from UCI.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from stadt.optimize import AdamW, cosine_decay, fit, minibatches


class Dense:
    def __init__(self, inputs, outputs, rng):
        self.w = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
        self.b = np.zeros(outputs)

    def __call__(self, x):
        return x @ self.w + self.b


class ReLU:
    def __call__(self, x):
        return np.maximum(x, 0)


class Chain:
    def __init__(self, *layers):
        self.layers = layers

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def cross_entropy(model, batch):
    images, labels = batch
    scores = model(images)
    scores -= scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels])


def draw(losses, file):
    import matplotlib.pyplot as plt

    plt.semilogy(losses)
    plt.xlabel("step")
    plt.ylabel("cross-entropy of the batch")
    plt.savefig(file)


def main(epochs, seed, plot):
    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, stratify=labels, random_state=seed)
    rng = np.random.default_rng(seed)
    model = Chain(Dense(64, 128, rng), ReLU(), Dense(128, 64, rng), ReLU(), Dense(64, 10, rng))

    batches = minibatches((train_x, train_y), 32, seed=seed)
    optimiser = AdamW(cosine_decay(0.01, epochs * len(batches)), weight_decay=0.1)
    result = fit(cross_entropy, model, batches, optimiser, epochs=epochs)

    accuracy = np.mean(result.params(test_x).argmax(axis=1) == test_y)
    print(f"accuracy on {len(test_y)} held-out images: {accuracy:.1%}")
    if plot:
        draw(result.losses, plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="for the split, the weights and the batches")
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the loss")
    main(**vars(parser.parse_args()))
