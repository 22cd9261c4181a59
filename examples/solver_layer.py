"""Trains a PyTorch network through a solver: it learns how a rod's conductivity depends on its make-up.

Only temperatures are observed. The layer that turns conductivities into temperatures is a plain NumPy iteration.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

import loopgrad as lg

CELLS = 24


def steady_temperature(conductivity, tol=1e-9):
    """Gauss-Seidel sweeps with over-relaxation, for a heated rod whose ends are held at zero."""
    cells = len(conductivity)
    temperature = np.zeros(cells + 1)
    while True:
        change = 0.0
        for i in range(1, cells):
            left, right = conductivity[i - 1], conductivity[i]
            balanced = (left * temperature[i - 1] + right * temperature[i + 1] + 8 / cells**2) / (left + right)
            step = 1.7 * (balanced - temperature[i])
            temperature[i] += step
            change = max(change, abs(step))
        if change < tol:
            return temperature


def true_conductivity(share):
    return 0.6 + 1.5 * share**2 + 0.3 * torch.sin(7 * share)


def main(rods=64, epochs=400, plot="solver_layer.png"):
    torch.manual_seed(0)
    solve = lg.to_torch(lg.vmap(steady_temperature))
    shares = torch.rand(rods, CELLS, dtype=torch.float64)
    observed = solve(true_conductivity(shares))

    layers = torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1), torch.nn.Softplus()
    network = torch.nn.Sequential(*layers).double()

    def conductivity(share):
        return 0.1 + network(6 * share[..., None] - 3)[..., 0]

    optimiser, losses = torch.optim.Adam(network.parameters(), lr=0.03), []
    for _ in range(epochs):
        optimiser.zero_grad()
        loss = torch.mean((solve(conductivity(shares)) - observed) ** 2)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"the loss fell from {losses[0]:.2e} to {losses[-1]:.2e}")

    grid = torch.linspace(0, 1, 100, dtype=torch.float64)
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    left.semilogy(losses)
    left.set(xlabel="epoch", ylabel="mean squared error")
    right.plot(grid, true_conductivity(grid), color="grey", label="true")
    right.plot(grid, conductivity(grid).detach(), "--", label="learnt")
    right.set(xlabel="share of copper", ylabel="conductivity")
    right.legend()
    figure.savefig(plot)
    print(f"wrote {plot}")
    return losses


if __name__ == "__main__":
    main()
