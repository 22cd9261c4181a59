"""Name scopes: the prefix that names lose when part of a graph is exported, and gain when it is imported."""


def is_within(name: str, scope: str | None) -> bool:
    return not scope or f"{name}/".startswith(f"{scope.rstrip('/')}/")


def strip_scope(name: str, scope: str | None) -> str:
    return name.removeprefix(f"{scope.rstrip('/')}/") if scope else name


def prepend_scope(name: str, scope: str | None) -> str:
    return f"{scope.rstrip('/')}/{name}" if scope else name
