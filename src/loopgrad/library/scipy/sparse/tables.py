"""What is staged from plain Python, such as the dict behind a `lil` or a `dok` matrix. Its first key is no entry's."""

from typing import Any

import numpy as np

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def made(keys: Any, values: Any, zero: Any) -> Any:
    table = {-1: zero}
    put_each(table, keys, values, np.ones(len(keys), bool))
    return table


def get(table: Any, key: int, zero: Any) -> Any:
    return table.get(key, zero)


def put(table: Any, key: int, value: Any) -> None:
    table[key] = value


def get_each(table: Any, keys: Any, zero: Any) -> Any:
    values = np.full(len(keys), zero)
    for k in range(len(keys)):
        values[k] = table.get(int(keys[k]), zero)
    return values


def put_each(table: Any, keys: Any, values: Any, matters: Any) -> None:
    for k in range(len(keys)):
        if matters[k] or int(keys[k]) in table:
            table[int(keys[k])] = values[k]


def contents(table: Any) -> tuple[Any, Any]:
    return np.array(list(table))[1:], np.array(list(table.values()))[1:]


def rows(matrix: Any) -> Any:
    for row in range(matrix.shape[0]):
        yield matrix[row]
