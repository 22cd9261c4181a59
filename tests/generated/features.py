"""What programs are made of: the templates that all of them share, and features, which each program has a few of.

A feature is a function that declares variables and adds templates to a writer. Beside the kinds in `CORE` there are
"opening", one of which starts the program, and "change", which is run between calls. `@i` is a loop's index.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from generated.writing import Writer

CORE = {
    "int": [*["$counter"] * 7, "2", "($int + 1)", "($int - $counter)", "min($int, 3)", "($int // 2)"],
    "index": ["0", "-1", "1", "$int % 3", "$int % 3", "-($int % 3)", "$counter", "$counter"],
    "float_name": ["a", "b", "c"],
    "vector_name": ["x", "x", "y", "u"],
    "view": [*["$vector_name"] * 5, "$vector_name[::-1]"],
    "atom": [*["$float_name"] * 5, *["$vector_name[$index]"] * 4, "$number"],
    "float": [
        *["$atom"] * 4,
        "($atom + $float)",
        "($atom * $atom)",
        "($float - $atom * 0.6)",
        "($float * 0.3 + $int)",
        "math.sin($float * $atom)",
        "($float if $test else $atom)",
        "max($atom, $float - 0.013)",
        "abs($atom - 0.017)",
        "($atom / (1.5 + $atom ** 2))",
    ],
    "test": [
        *["$atom > 0.213", "$atom < $atom - 0.171", "$int % 2", "$int == $int", "$int < 2"] * 2,
        *["($test and $test)", "($test or $test)", "(not $test)", "-0.71 < $atom < 0.93"],
    ],
    "vector": ["$view", "$view", "($view * $atom)", "(0.5 * $view - 0.3 * $view)", "$view.copy()"],
    "simple": [
        *["$float_name = $float", "$float_name += 0.5 * $float", "$view[$index] = $float"] * 3,
        *["$view[$index] += $atom", "$vector_name = $vector", "$vector_name *= 0.8"],
        *["a, b, c = b, c, a", "k = ($int + $int) % 5", "n -= 1", "if $test:\n    return $result"],
    ],
    "compound": [*["$loop"] * 4, "if $test:\n    $block", "if $test:\n    $block\nelse:\n    $block"],
    "head": [
        "for @i in range(n):",
        "for @i in range(min($int, 4)):",
        "for @i in range(3, $int % 3, -1):",
        "for @i in (0, 2):",
        "@i = 0\nwhile @i < 3 and $test:\n    @i += 1",
        "@i = -1\nwhile True:\n    @i += 1\n    if @i > n:\n        break",
    ],
    "long_head": ["for @i in range(len(x)):", "for @i in range(1, len(x) - n):", "for @i, b in enumerate($view):"],
}

# These take longest to compile, and are drawn less often.
COSTLY = ("matrices", "changing_sizes", "large_arrays")
FEATURES: dict[str, Callable[[Writer], None]] = {}


def feature(add: Callable[[Writer], None]) -> Callable[[Writer], None]:
    FEATURES[add.__name__] = add
    return add


@feature
def float32(w: Writer) -> None:
    for name in w.choose("x", "xy", "xy"):
        w.declare(name, "draw(SIZE).astype(np.float32)", w.variables[name].total, "argument")
    if w.rng.random() < 0.7:
        for name, value in (("a", "draw()"), ("b", "0.1"), ("c", "0.5")):
            w.declare(name, f"np.float32({value})", w.variables[name].total, w.variables[name].scope)
    w.declare("u", "0.5 * x", w.variables["u"].total)
    w.add("float", "$atom", "np.float32($atom)", "np.sum($vector)", "np.tanh($atom)")


@feature
def mixed_results(w: Writer) -> None:
    w.add("simple", "if $test:\n    return np.float32($float)", "if $test:\n    return $int")


@feature
def array_expressions(w: Writer) -> None:
    w.add("vector", "np.sin($view + $atom)", "np.roll($view, $int)", "np.where($view > 0.11, $view, $atom)")
    w.add("vector", "0.2 * np.cumsum($view)", "np.maximum($view, $number)", "np.concatenate(($view[1:], $view[:1]))")
    w.add("float", "np.mean($vector)", "0.1 * ($vector @ $vector)", "$view[$int % 3 :].sum()", "np.max($view)")
    w.add("simple", "$vector_name = $vector", "$view[:] = 0.9 * $vector", "$view += 0.3 * $vector")


@feature
def slices(w: Writer) -> None:
    w.declare("v", w.choose("x[::-1]", "u[:]", "y", "y[::-1] * 0.5"), w.total_of("v"))
    w.add("vector_name", "v")
    w.add("simple", "$vector_name1[1:] = $vector_name1[:-1]", "$view[:-1] = 0.9 * $vector[1:]", "u, v = v, u")
    w.add("simple", "$view[:$int] -= 0.5", "$vector_name1[$vector_name1 < -0.23] = $atom", "$view[::2] *= $atom")


@feature
def matrices(w: Writer) -> None:
    order = w.choose("", "", ".T")
    w.declare("table", f"draw(SIZE, SIZE){order}", "0.1 * (table * table).sum() + table[0, 1]", "argument")
    w.add("atom", "table[$index, $index]")
    w.add("view", "table[$index]", "table[:, $index]", "table.T[$index]")
    w.add("vector", "0.2 * (table @ $view)", "table.mean(axis=0)")
    w.add("simple", "table[$index, $index] = $float", "table[$index] = 0.9 * $vector", "table[:, $index] += $atom")
    w.add("long_head", "for @i, u in enumerate(table):")


@feature
def exceptions(w: Writer) -> None:
    w.add("float", "math.log($atom + 1.1)", "($atom / $int)", "math.sqrt($atom + 0.9)", "$vector_name[$int * 2]")
    w.add("simple", "if $test:\n    raise ValueError(f'stopped at {k}')", "assert $int != 3, 'three'", "b = $float")
    w.add("caught", "IndexError", "(ValueError, ArithmeticError)", "Exception")
    attempt = "try:\n    $block\nexcept $caught:\n    $simple"
    w.add("compound", attempt, attempt, attempt + "\nelse:\n    $simple", "try:\n    $block\nfinally:\n    $simple")


@feature
def path_dependent_values(w: Writer) -> None:
    w.declare("maybe", "None", "(maybe or 0.0)")
    w.declare("mode", "'start'", "len(mode)")
    w.declare("z", "0", "z")
    w.add("atom", "(0.25 if maybe is None else maybe)", "z")
    w.add("test", "mode == 'up'", "maybe is None")
    w.add("simple", "maybe = $atom if $test else None", "mode = 'up' if $test else 'down'", "z += $atom")
    w.add("compound", "match $int:\n    case 0 | 3:\n        $block\n    case 1 if $test:\n        $block")


@feature
def text(w: Writer) -> None:
    w.add("simple", "print('at', $int)", "print(f'{$int:3d}', bool($test))", "if $test:\n    print($int, end=';')")


@feature
def functions(w: Writer) -> None:
    w.statements_left = 2
    features, w.templates = w.templates, type(w.templates)(list)
    helper = w.fill("def helper(x, a, n):\n    y, u, b, c, k = x, 0.5 * x, 0.1, 0.5, 1\n    $block\n    return a + b")
    w.templates = features
    w.declare("helper", helper, scope="global")
    w.declare("bump", "def bump(by):\n    nonlocal c\n    c = 0.5 * c + by\n    return c")
    w.add("float", "helper($view, $atom, $int)", "bump($atom)", "0.2 * sum(t * t for t in $view if t > -0.41)")
    w.add("test", "any(t > 1.31 for t in $view)", "bump($atom) > 0.31")


@feature
def lists(w: Writer) -> None:
    w.declare("items", "[$new_float, $new_float]", "sum(items) + items[0]", "any")
    w.add("atom", "items[-1]", "items[$int % len(items)]")
    w.add("int", "$counter", "len(items)")
    w.add(
        "simple", "items.append($float)", "if len(items) > 1:\n    b = items.pop()", "items[$int % len(items)] = $atom"
    )
    w.add("head", "for @i, (b, c) in enumerate(zip($view, items[:3])):")


@feature
def ragged_lists(w: Writer) -> None:
    w.declare("rows", "[]", "sum(row.sum() for row in rows)")
    w.add("simple", "rows.append(0.5 * $view[:$int])", "if rows:\n    c = rows[$int % len(rows)].sum()")


@feature
def nested_containers(w: Writer) -> None:
    definition = "{'sum': $new_float, 'pair': [$new_vector, $new_vector], 'inner': {'log': [$new_float]}}"
    total = "state['sum'] + state['pair'][0] @ state['pair'][1] + sum(state['inner']['log'])"
    w.declare("state", definition, total, "any")
    w.add("atom", "state['sum']", "state['inner']['log'][-1]", "state['pair'][$int % 2][$index]")
    w.add("view", "state['pair'][0]", "state['pair'][1]")
    w.add("simple", "state['sum'] += $atom", "state['inner']['log'].append($atom)", "state['pair'][1] = $vector")
    w.add("simple", "state['pair'].reverse()", "state['pair'][$int % 2][$index] = $atom")
    if w.variables["state"].scope == "global":
        w.add("change", "state['sum'] = $number", "state['pair'].reverse()", "state['pair'][0] = state['pair'][1]")


@feature
def instances(w: Writer) -> None:
    method = "    def push(self, by):\n        self.level = 0.5 * self.level + by\n        return self.level"
    start = "    def __init__(self, level, cells):\n        self.level, self.cells = level, cells"
    w.declare("Tank", f"class Tank:\n{start}\n{method}", scope="global")
    # An instance has no slope, so finite differences must not move it along with an argument that has.
    cells = "draw(SIZE)" if w.is_differentiated and "aliased_arguments" in w.features else "$new_vector"
    w.declare("tank", f"Tank($new_float, {cells})", "tank.level + tank.cells @ tank.cells", "any")
    w.variables["tank"] = w.variables["tank"]._replace(has_slope=False)
    w.add("atom", "tank.level", "tank.cells[$index]")
    w.add("view", "tank.cells")
    w.add("simple", "tank.level = $float", "b = tank.push($atom)", "tank.cells = $vector")
    if w.variables["tank"].scope == "global":
        w.add("change", "tank.level = $number", "tank.cells = fixed(SIZE)", "Tank.push = lambda self, by: by")


@feature
def aliased_arguments(w: Writer) -> None:
    """One array passed twice, on every call or only on some."""
    w.declare("y", w.choose("x", "x", "x if count == 3 else draw(SIZE)"), w.variables["y"].total, "argument")
    w.add("opening", "x[$index] += 0.5 * y[$index]", "y *= 0.8\nb = x[$index]")


@feature
def aliased_lists(w: Writer) -> None:
    scope = w.any_scope()
    w.declare("left", "[$new_float, $new_float]", "sum(left)", scope)
    w.declare("right", w.choose("left", "left", "list(left)"), "right[-1] * len(right)", w.choose(scope, "local"))
    w.declare(
        "both",
        w.choose("[left, right]", "(right, left)", "{0: left, 1: left}"),
        "both[0][0]",
        w.variables["right"].scope,
    )
    w.add("list", "left", "right", "both[0]", "both[1]")
    w.add("atom", "$list[0]", "$list[-1]")
    w.add("simple", "$list.append($atom)", "$list[$int % 2] = $float", "$list[0] += $list[-1]")
    w.add("test", "$list is $list", "len($list) > 2")


@feature
def aliased_globals(w: Writer) -> None:
    w.is_differentiated = False
    w.declare("buffer", "draw(SIZE)", "buffer @ buffer + buffer[0]", "global")
    w.declare("same", "buffer", "same[1]", "any")
    w.add("view", "buffer", "same")
    w.add("atom", "buffer[$index]", "same[$index]")
    w.add("change", "buffer[1] = $number")


@feature
def aliased_rows(w: Writer) -> None:
    """A row or a column beside its matrix."""
    scope = "argument" if w.is_differentiated else w.choose("argument", "global")
    w.declare("sheet", "draw(SIZE, SIZE)", "sheet[1] @ sheet[:, 0]", scope)
    line = w.choose("sheet[1]", "sheet[:, 0]", "sheet[count % 3]")
    w.declare("line", line, "line @ line", "argument")
    w.add("atom", "sheet[$index, $index]", "line[$index]")
    w.add("opening", "b = sheet[1, 0] * line[$index]", "c = sheet[1] @ line", "line[$index] = sheet[1, $index]")
    w.add("simple", "sheet[1, $index] += $atom", "b += line[$index]", "c *= sheet[$index, 0]")


@feature
def identity(w: Writer) -> None:
    w.declare("arrays", "[$new_vector, $new_vector]", "arrays[0] @ arrays[-1]", "any")
    w.add("held", "$vector_name", "$vector_name", "arrays[0]", "arrays[$int % 2]")
    w.add("test", "$held is $held", "$held is not $held")
    w.add("simple", "$vector_name = $held", "if $held is $held:\n    b += $atom", "arrays[1] = $vector_name")
    w.add("simple", "for one in arrays:\n    if one is not $held:\n        c += one[$index]")


@feature
def identity_of_results(w: Writer) -> None:
    """With this, the comparison also asks which of the results, arguments and globals are the same arrays."""
    w.is_differentiated = False
    w.add("simple", "$vector_name = $vector_name", "u = x if $test else y")


@feature
def changing_globals(w: Writer) -> None:
    w.declare("GAIN", "$number", scope="global")
    w.declare("STEPS", "2", scope="global")
    w.declare("WEIGHTS", "draw(SIZE)", scope="global")
    w.add("atom", "GAIN", "WEIGHTS[$index]", "(GAIN * $atom)")
    w.add("head", "for @i in range(STEPS):")
    w.add("opening", "a = a * GAIN + WEIGHTS[STEPS]")
    w.add(
        "change", "GAIN = $number", "GAIN = 1", "STEPS = (STEPS + 1) % 3", "WEIGHTS[:] = $number", "WEIGHTS = -WEIGHTS"
    )


@feature
def changing_attributes(w: Writer) -> None:
    w.declare("Settings", "class Settings:\n    rate = 0.3", scope="global")
    w.declare("settings", "Settings()", scope=w.choose("global", "global", "local"))
    w.add("setting", "settings.rate", "getattr(settings, 'extra', 0.2)", "getattr(Settings, 'extra', 0.4)")
    w.add("atom", "$setting")
    w.add("opening", "a *= $setting")
    w.add("change", "Settings.rate = $number", "Settings.extra = $number")
    if w.variables["settings"].scope == "global":
        w.add("change", "settings.rate = $number", "settings.extra = $number", "vars(settings).clear()")


@feature
def changing_dicts(w: Writer) -> None:
    w.declare("options", "{'rate': 0.3, 1: 0.6}", scope="global")
    w.add("option", "options['rate']", "options.get('extra', 0.2)", "sum(options.values())", "(0.1 * len(options))")
    w.add("atom", "$option")
    w.add("test", "'extra' in options", "list(options)[-1] == 'rate'")
    w.add("opening", "a *= $option")
    w.add("change", "options['rate'] = $number", "options['extra'] = $number", "options.pop('extra', None)")
    w.add("change", "options['rate'] = options.pop('rate')")


@feature
def equal_keys(w: Writer) -> None:
    """Keys and values that are replaced by equal ones of another type."""
    w.declare("scales", "{1: 2}", scope="global")
    w.add("opening", "a *= 0.3 if isinstance(list(scales)[0], int) else 0.6", "print(scales[1])")
    w.add("change", "scales[1.0] = scales.pop(1)", "scales[1] = 2.0")


@feature
def changing_sizes(w: Writer) -> None:
    if not any(each.scope == "global" and "SIZE" in each.definition for each in w.variables.values()):
        w.add("change", "SIZE += 1", "SIZE = 11", "SIZE = 3")


@feature
def large_arrays(w: Writer) -> None:
    """Enough elements for the threads, in whole-array operations, which CPython does quickly."""
    dtype = ".astype(np.float32)" if "float32" in w.features else ""
    w.declare("wide", f"draw({w.rng.randrange(300, 340)}, {w.rng.randrange(129, 150)}){dtype}", "", "argument")
    w.variables["wide"] = w.variables["wide"]._replace(total="(wide * wide).mean() + wide[-1, -1]", has_slope=True)
    w.add("field", "np.sin(wide * $atom)", "np.tanh(wide[::-1] + $atom)", "np.exp(-wide * wide) * $atom")
    w.add("field", "np.cos(wide - wide[$index])", "np.sin(wide * wide[:, :1])")
    w.add("opening", "wide = $field", "wide += $field", "b = np.mean($field)", "wide[1:] = $field[:-1]")
    w.add("opening", "c = $field.mean(axis=0)[$index]", "wide -= $field.mean(axis=1, keepdims=True)")
    rows = "for j in range(len(wide)):\n    "
    w.add("opening", rows + "wide[j] = np.sin(wide[j] * $atom)", rows + "b += np.mean(np.cos(wide[j] + $atom)) / 300")
    w.add("atom", "wide[$index, $index]")


@feature
def independent_trips(w: Writer) -> None:
    """A loop that can run in SIMD lanes and on threads, or that a dependence or an error only just keeps from it."""
    w.declare("points", f"draw({w.rng.choice([7, 8, 33, 67, 131])})", "points[0]", "argument")
    w.declare("out", "np.zeros(len(points))", "out @ points")
    w.add("term", "p", "p", "q", "a", "points[j]", "$number", "x[j % 3]", "points[j - 1]")
    w.add("update", "p = 0.6 * p + 0.3 * math.sin($term)", "q += 0.1 * $term * p", "p, q = q, 0.5 * p - 0.2 * $term")
    w.add("step", "$update", "$update", "if $term > 0.213:\n    $update\nelse:\n    $update")
    w.add("step", "if p > 0.83:\n    break\n$update", "q = math.sqrt(p + 2.4)", "if q < -0.31:\n    continue\n$update")
    w.add("inner", "for m in range(j % 5 + n):", "m = 0\nwhile m < 6 and abs(p - 0.1) > 0.07:\n    m += 1")
    w.add("store", *["out[j] = p + q"] * 3, "c += 0.1 * p * q", "c = max(c, p)", "out[j % 3] += p", "points[j] = p - q")
    w.add("store", "if p > 0.11:\n    k += 1\n    out[j] = q", "out[j] = 0.5 * out[j - 1] + p")
    trip = "p, q = points[j], 0.2\n    $inner\n        $step\n        $step\n    $store"
    w.add("opening", f"for j in range(len(points)):\n    {trip}")
