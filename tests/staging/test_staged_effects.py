import csv
import io
import json
import logging
import random
import re
import time
import zlib
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from cpython_oracle import refused, same, wave

import loopgrad as lg

log = logging.getLogger("staged.effects")
LIMITS = [None, 4096]


def settle(x, steps):
    for step in range(steps):
        x = np.sin(x) + 0.1
        log.debug("step %d: %.3f", step, x)
    log.warning("done after %d", steps)
    return x


@pytest.mark.parametrize("limit", LIMITS)
def test_a_gradient_logs_what_cpython_does_once(backend, caplog, limit):
    def seen():
        records = [
            (each.getMessage(), each.levelno, each.pathname, each.lineno, each.funcName) for each in caplog.records
        ]
        caplog.clear()
        return records

    slope = lg.grad(settle, backend=backend, memory_limit=limit)
    for level in (logging.WARNING, logging.DEBUG, logging.ERROR):
        caplog.set_level(level, log.name)
        settle(1.0, 200)
        expected = seen()
        slope(1.0, 200)
        assert seen() == expected


def test_a_logger_that_is_off_is_not_called(caplog):
    caplog.set_level(logging.WARNING, log.name)
    report = lg.jit(settle).explain(1.0, 5)
    assert "calls out  logging.warning" in report
    assert "logging.debug" not in report


def test_logging_is_configured_within(backend, caplog):
    def noisy_at_the_end(steps):
        for step in range(steps):
            if step == 3:
                log.setLevel(logging.INFO)
            try:
                log.info("%s", 1 / (4 - step))
            except ZeroDivisionError:
                log.exception("at %d", step)

    caplog.set_level(logging.WARNING, log.name)
    caplog.handler.setLevel(logging.INFO)
    lg.jit(noisy_at_the_end, backend=backend)(5)
    assert caplog.messages == ["1.0", "at 4"]
    assert caplog.records[1].exc_info[0] is ZeroDivisionError


def test_clocks_are_read_at_each_call(backend):
    def timed(pause):
        start, today = time.perf_counter(), datetime.now(UTC)
        time.sleep(pause)
        return start, time.perf_counter() - start, today

    compiled = lg.jit(timed, backend=backend)
    for _ in range(2):
        before, earlier = time.perf_counter(), datetime.now(UTC)
        start, elapsed, today = compiled(0.01)
        assert before < start < start + elapsed < time.perf_counter()
        assert earlier <= today <= datetime.now(UTC)


def jittered(x, steps):
    for _ in range(steps):
        x = np.sin(x) + random.random()
    return x


@pytest.mark.parametrize("limit", LIMITS)
def test_a_replay_sees_what_the_first_run_did(backend, limit):
    def from_seed(f, x):
        random.seed(3)
        return f(x, 300), random.random()

    def summed(x, steps):
        total = 0.0
        for _ in range(steps):
            total += jittered(x, 2)
        return total

    (value, slope), following = from_seed(lg.value_and_grad(summed, backend=backend, memory_limit=limit), 0.5)
    assert (pytest.approx(value), following) == from_seed(summed, 0.5)
    assert slope == pytest.approx((from_seed(summed, 0.5 + 1e-6)[0] - from_seed(summed, 0.5 - 1e-6)[0]) / 2e-6)


def test_the_columns_of_a_jacobian_share_one_run(backend):
    random.seed(1)
    slopes = lg.jit(lg.jacobian(lambda x: np.tile(x, 2) * random.random()), backend=backend)(np.ones(3))
    random.seed(1)
    assert slopes == pytest.approx(np.tile(np.eye(3), (2, 1)) * random.random())


def test_a_draw_of_pythons_own_takes_no_float_from_the_data():
    with pytest.raises(lg.UnsupportedError, match="stays in CPython"):
        lg.jit(lambda x: random.gauss(x, 1.0))(0.5)


def record(xs, path, stream):
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        for k, x in enumerate(xs):
            rows.writerow([k, x])
            stream.write(f"{x:.2f};")
            if x > 10:
                raise ValueError("too large")
    print("read", len(xs), file=stream)
    json.dump({"sum": float(xs.sum())}, stream)
    with path.open() as file:
        return sum(float(line.split(",")[1]) * xs[0] for line in file if line.strip())


def test_files_are_written_and_read(backend, tmp_path):
    compiled, path = lg.jit(record, backend=backend), tmp_path / "rows.csv"
    for xs in (wave(5), 2 * wave(5)):
        ours, theirs = io.StringIO(), io.StringIO()
        assert (compiled(xs, path, ours), path.read_text()) == (record(xs, path, theirs), path.read_text())
        assert ours.getvalue() == theirs.getvalue()
    assert len(compiled._entries) == 1
    with pytest.raises(ValueError, match="too large"):
        compiled(np.array([1.0, 20.0, 2.0, 3.0, 4.0]), path, ours)
    assert path.read_text().split() == ["0,1.0", "1,20.0"]


@same((3,))
def test_the_error_of_a_call_out_is_caught(k):
    try:
        with open(f"/nowhere/{k}.txt") as file:
            file.read()
    except KeyError:
        return 0
    except OSError as error:
        return type(error).__name__, error.errno, isinstance(error, FileNotFoundError), str(error)


@same((np.arange(95, 125),))
def test_functions_without_source_take_ints_and_text(codes):
    total, digits = 0, []
    for code in codes:
        letter = chr(code)
        if re.fullmatch("[aeiou]", letter) is not None and letter != "e":
            total += ord(letter.upper()) + zlib.crc32(letter.encode()) % 7
            digits.append(hex(code)[2:])
    return total * codes[0] ** 0.5, digits


@refused("lg.external", 1.5)
def test_a_function_without_source_takes_no_float(x):
    return float.hex(x)  # refused


def test_a_progress_bar_counts_every_trip(backend):
    tqdm = pytest.importorskip("tqdm")

    def train(x, steps, screen):
        bar = tqdm.tqdm(range(steps), desc="fit", file=screen)
        for step in bar:
            x = 0.5 * x + step
            if step == 7:
                bar.set_postfix(loss=x)
        with tqdm.tqdm(total=3, file=screen) as manual:
            for k, _ in enumerate(tqdm.trange(3, disable=True)):
                manual.update(k)
        return x

    screen = io.StringIO()
    assert lg.value_and_grad(train, backend=backend)(1.0, 900, screen) == (train(1.0, 900, io.StringIO()), 0.5**900)
    assert all(part in screen.getvalue() for part in ("fit: 100%", "900/900", "loss=12", "3/3"))


@same((np.random.default_rng(2).integers(0, 3_650_000, 300),))
def test_the_calendar(days):
    fields = []
    for k in days:
        day = date(1, 1, 1) + timedelta(days=int(k))
        fields.append((day.year, day.month, day.day, day.weekday(), day.toordinal()))
    return fields, day, day.isoformat(), day.replace(day=1) - timedelta(hours=1), day.isocalendar()[1]


@same((wave(60), 7), (wave(60), -50), (wave(60), 10**7))
def test_a_clock_advances_in_a_loop(xs, hours):
    start = now = datetime(2024, 2, 27, 22, 30, tzinfo=UTC)
    daily, rows = defaultdict(float), []
    for x in xs:
        now += timedelta(hours=hours) + timedelta(minutes=1) * len(rows) + timedelta(seconds=x)
        if now.hour < 12 and now > start:
            rows.append({"time": now, "age": abs(start - now)})
        daily[now.date()] += x
    print(f"{now:%d %b %Y}", now.strftime("%H"), rows[-1:])
    return list(daily.items()), (now - start).total_seconds(), (now - start) / timedelta(days=1), now.microsecond


def test_a_duration_has_its_derivative(backend):
    def squared_seconds(hours):
        start = datetime(2025, 1, 1)
        return ((start + 2 * timedelta(hours=hours)) - start).total_seconds() ** 2

    assert lg.grad(squared_seconds, backend=backend)(1.5) == pytest.approx(2 * 1.5 * 7200**2)
