"""A plain training loop for the peers, and a stopwatch."""

import timeit
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset


def train_network(
    net: torch.nn.Module, x: np.ndarray, y: np.ndarray, test: np.ndarray, n_passes: int
) -> np.ndarray:
    """Fit to targets from 0 to 1, and give probabilities for the test windows."""
    data = TensorDataset(torch.from_numpy(x).float(), torch.from_numpy(y).float())
    optimizer = torch.optim.AdamW(net.parameters(), lr=2e-3)
    criterion = torch.nn.BCEWithLogitsLoss()
    for _ in range(n_passes):
        for inputs, targets in DataLoader(data, batch_size=64, shuffle=True):
            criterion(net(inputs), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
    net.eval()
    return net(torch.from_numpy(test).float()).sigmoid().detach().numpy()


def timed(action: Callable[[], object], repeats: int = 1) -> float:
    """Give the median time of an action, in seconds."""
    return float(np.median(timeit.repeat(action, number=1, repeat=repeats)))
