"""Label a graph's nodes from a few known ones, by spreading their labels along the edges."""

import argparse

import numpy as np

import jitdnn as jd

NODES, NEIGHBOURS, COMMUNITIES, STEPS = 100_000, 10, 16, 10
LOYALTY, KNOWN = 0.8, 0.02  # the share of edges that stay in a community, and of nodes with a label


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = np.random.default_rng(0)
    community = np.arange(NODES) % COMMUNITIES
    anyone = rng.integers(0, NODES, (NODES, NEIGHBOURS))
    friends = anyone - anyone % COMMUNITIES + community[:, None]
    neighbours = np.where(rng.random(anyone.shape) < LOYALTY, friends, anyone).ravel()
    weights = np.full(neighbours.size, 1 / NEIGHBOURS, np.float32)
    graph = jd.CSR(weights, neighbours, np.arange(NODES + 1) * NEIGHBOURS, shape=(NODES, NODES))

    seeds, known = np.zeros((NODES, COMMUNITIES), np.float32), rng.random(NODES) < KNOWN
    seeds[known, community[known]] = 1

    spread = jd.Matmul(a=graph, scale=0.9, bias=seeds)  # 0.9 * graph @ scores + seeds, in one pass
    scores = seeds
    for step in range(1, STEPS + 1):
        scores = spread(scores)
        print(f"step {step:2}: {np.mean(scores.argmax(axis=1) == community):.1%} of the nodes are right")


if __name__ == "__main__":
    main()
