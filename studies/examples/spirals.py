"""A training function that has nothing to do with text: a small network on synthetic spirals."""

from typing import Any

import torch
from torch import Tensor, nn

from harness import Reporter

ARMS = 3


def spirals(points: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(points) % ARMS
    radius = torch.rand(points, generator=generator)
    angle = 7 * radius + 2 * torch.pi * labels / ARMS + 0.45 * torch.randn(points, generator=generator)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels


def train(config: dict[str, Any], seed: int, report: Reporter) -> dict[str, Any]:
    # The data is the same for every trial. The seed decides only the weights and the order.
    (inputs, labels), (dev_inputs, dev_labels) = spirals(900, seed=1), spirals(600, seed=2)
    torch.manual_seed(seed)
    width, activation = config["width"], getattr(nn, config["activation"])
    model = nn.Sequential(
        nn.Linear(2, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, ARMS)
    )
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    for _ in range(2 if report.profile == "smoke" else config["epochs"]):
        for rows in torch.randperm(len(inputs)).split(64):
            loss = nn.functional.cross_entropy(model(inputs[rows]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            predictions = model(dev_inputs).argmax(1)
        report(accuracy=(predictions == dev_labels).float().mean().item(), train_loss=loss.item())
    return {"predictions": {"label": dev_labels, "prediction": predictions}}
