"""For GGUF files: generation speed beside this machine's memory bandwidth, and perplexity on a text."""

import argparse
import time
from pathlib import Path

import numpy as np

import jitdnn as jd
from examples import llama, llama_chat

STEPS, WINDOW, WINDOWS = 32, 512, 4
STREAMED_BYTES = 1 << 30


def best_seconds(work, rounds=3):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(rounds + 1))


def bandwidth():
    """Of reading a gigabyte as four streams, which is faster than one."""
    parts, largest = np.ones((4, STREAMED_BYTES // 16), np.float32), jd.jit(lambda x: sum(x).max())
    return STREAMED_BYTES / best_seconds(lambda: largest(parts))


def tokens_a_second(model):
    return STEPS / best_seconds(lambda: (model.reset(), [model.feed([token]) for token in range(STEPS)]))


def perplexity(model, tokens):
    """Over separate windows, each of which starts with no context."""
    losses = []
    for window in np.reshape(tokens[: WINDOW * WINDOWS], (WINDOWS, WINDOW)):
        model.reset()
        losses.append(-np.log(jd.softmax(model.feed(window, every=True))[np.arange(WINDOW - 1), window[1:]]))
    return np.exp(np.mean(losses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, help=f"of at least {WINDOW * WINDOWS} tokens")
    arguments, limit = parser.parse_args(), bandwidth()
    print(f"{jd.cpu().name}, {jd.get_num_threads()} threads: memory gives {limit / 1e9:.1f} GB/s")
    for path in arguments.models:
        rate, file = tokens_a_second(model := llama.Llama(path)), llama.File(path)
        share = rate * sum(tensor.n_bytes for tensor in file.tensors.values()) / limit
        print(f"{path.name}: {rate:.0f} tokens a second, {share:.0%} of that")
        if arguments.text:
            tokens = (
                llama_chat.load_tokenizer(file)
                .encode(" ".join(arguments.text.read_text("latin-1").split()))
                .ids
            )
            rounded, strict = (
                perplexity(model, tokens),
                perplexity(llama.Llama(path, fpmath="strict"), tokens),
            )
            print(f"  perplexity {strict:.2f}, or {rounded:.2f} with activations of 8 bits")


if __name__ == "__main__":
    main()
