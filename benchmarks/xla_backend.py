"""The XLA backend beside the JAX ports, on the values of the workloads over large arrays."""

from against_peers import in_fresh_process

LARGE_ARRAY_WORKLOADS = ("conjugate_gradient", "heat_jacobi", "sinkhorn")


def measure() -> dict[str, float]:
    found = {}
    for name in LARGE_ARRAY_WORKLOADS:
        expected = in_fresh_process("python", name)["value"]
        ours, theirs = (in_fresh_process(system, name, expected, [system])[system] for system in ("xla", "jax"))
        found[f"{name}: time over the JAX port"] = ours / theirs
    return found


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label}: {ratio:.2f}")
