"""`loopgrad inspect`, `run` and `convert`."""

from __future__ import annotations

import argparse
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from loopgrad import tf, viz
from loopgrad.cli.command import printable
from loopgrad.cli.functions import draw
from loopgrad.cli.report import report
from loopgrad.errors import LoopgradError
from loopgrad.files import write_file
from loopgrad.tf.signatures import DEFAULT_SIGNATURE


def inspect(options: argparse.Namespace) -> None:
    model = tf.load(options.model, options.checkpoint)
    summary = model.summary()
    if options.output:
        draw(viz.picture(model), options.output)
    print(json.dumps(summary, indent=2) if options.json else printable(report(summary)))


def run(options: argparse.Namespace) -> None:
    model = tf.load(options.model, options.checkpoint)
    fetches = options.fetch or model.outputs
    values = model.run(_tensors(model, fetches, "outputs"), _read_feeds(model, options.feed), options.backend)
    results = {name: value for name, value in zip(fetches, values, strict=True) if value is not None}
    if options.output:
        write_file(options.output, _npz(results))
        return
    for name, value in results.items():
        print(f"{printable(name)}: {value.dtype} {value.shape}\n{value}")


def convert(options: argparse.Namespace) -> None:
    model = tf.load(options.model, options.checkpoint)
    if Path(options.out).resolve() in (Path(options.model).resolve(), model.path.resolve()):
        raise LoopgradError(f"{options.out}: it is the model itself, so write the result somewhere else")
    if options.feed and options.input:
        raise LoopgradError("--feed names the inputs already, so leave out --input")
    inputs = _read_feeds(model, options.feed) or (options.input and _tensors(model, options.input, "inputs"))
    model.save(options.out, fetches=options.fetch and _tensors(model, options.fetch, "outputs"), inputs=inputs)


def _tensors(model: tf.Model, names: list[str], side: str) -> list[str]:
    """A name from the serving signature stands for its tensor."""
    signature = model.signatures.get(DEFAULT_SIGNATURE)
    return [getattr(signature, side, {}).get(name, name) for name in names]


def _read_feeds(model: tf.Model, path: str | None) -> dict[str, np.ndarray]:
    if path is None:
        return {}
    with open(path, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                arrays = dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise LoopgradError(
                f"{path}: it is not an .npz file of plain arrays, as np.savez writes: {error}"
            ) from None
    return dict(zip(_tensors(model, list(arrays), "inputs"), arrays.values(), strict=True))


def _npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    """`np.savez` cannot take an array that is called "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()
