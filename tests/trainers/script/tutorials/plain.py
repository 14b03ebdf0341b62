"""Logistic regression on synthetic points, with argparse and printed metrics. It needs no package."""

import argparse
import math
import random

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--bias", action="store_true")
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
print(args)

random.seed(args.seed)
points = [(x, float(x + random.gauss(0, 0.5) > 0.7)) for x in (random.gauss(0, 1) for _ in range(400))]
train, val = points[:300], points[300:]
weight = bias = 0.0
for epoch in range(1, args.epochs + 1):
    loss = 0.0
    for x, y in train:
        p = 1 / (1 + math.exp(-weight * x - bias))
        loss -= math.log(p if y else 1 - p) / len(train)
        weight -= args.lr * (p - y) * x
        bias -= args.lr * (p - y) * args.bias
    accuracy = sum((weight * x + bias > 0) == y for x, y in val) / len(val)
    print(f"Epoch {epoch}/{args.epochs} | train loss: {loss:.4f} | val accuracy: {accuracy:.4f}")
