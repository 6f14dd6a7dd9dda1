"""A sweep's results in a Zarr folder that survives being killed at any moment.

A new store is built beside its final place and renamed into it. Each block of runs is one chunk
of every array, written by renaming too, with `status` last: until then its runs read as PENDING.
A block's content depends only on the sweep, so two writers of one block do no harm.
"""

import math
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray
import zarr

from pgjax.model.status import Status
from pgjax.sweeps import tiling
from pgjax.sweeps.tiling import Region, Shape

FORMAT = 1


class Store:
    """The folder of one sweep, which is known by its `definition`: a digest of each part."""

    def __init__(self, path: str | Path, definition: Mapping[str, str]) -> None:
        if "://" in str(path):
            raise ValueError(f"store must be a folder on a file system, got {path}")
        self.path, self.definition = Path(path).expanduser().resolve(), dict(definition)
        self.exists = self.path.exists() and (self.path.is_file() or any(self.path.iterdir()))
        if self.exists:
            self._open()

    def create(self, template: xarray.Dataset, block: Shape) -> None:
        """Make the store, with every run pending. If another job gets there first, use its one."""
        draft = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}")
        attributes = {**template.attrs, "pgjax_format": FORMAT, "definition": self.definition}
        with self._writing():
            try:
                for name, content in _files(template, attributes, block).items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(content.to_bytes())
                draft.rename(self.path)
            except OSError:
                if not (self.path / "zarr.json").exists():
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        self._open()

    @property
    def block(self) -> Shape:
        """The shape of the piece of runs that is written at once."""
        return self._arrays["status"].chunks

    def missing(self) -> Iterator[Region]:
        """Yield the unfinished blocks: this process's share, then whatever the others have left."""
        shape, rank, hosts = self._arrays["status"].shape, jax.process_index(), jax.process_count()
        total = math.prod(tiling.counts(shape, self.block))
        for turn in range(hosts):
            share = range((rank + turn) % hosts, total, hosts)
            for number in reversed(share) if turn else share:
                region = tiling.nth(tiling.whole(shape), self.block, number)
                if not self._chunk_of(region).exists():
                    yield region

    def write(self, region: Region, arrays: Mapping[str, np.ndarray]) -> None:
        """Write one block."""
        with self._writing():
            for name in sorted(arrays, key=lambda name: name == "status"):
                self._arrays[name][region] = arrays[name]

    def read(self) -> xarray.Dataset:
        """Open the results. Arrays are read when they are used."""
        return xarray.open_zarr(self.path, chunks=None, zarr_format=3)

    def _chunk_of(self, region: Region) -> Path:
        index = tuple(side.start // n for side, n in zip(region, self.block, strict=True))
        return self.path / "status" / self._arrays["status"].metadata.encode_chunk_key(index)

    def _open(self) -> None:
        try:
            group = zarr.open_group(self.path, mode="r+", zarr_format=3)
            found: Any = group.attrs["pgjax_format"], group.attrs["definition"]
        except (OSError, ValueError, KeyError):
            raise ValueError(f"store: {self.path} exists and is not a pgjax store") from None
        if found[0] != FORMAT:
            raise ValueError(f"store: {self.path} has format {found[0]}, which needs a newer pgjax")
        if changed := [
            part for part, code in self.definition.items() if found[1].get(part) != code
        ]:
            raise ValueError(
                f"store: {self.path} holds a different sweep (other {', '.join(changed)}); "
                "choose another path"
            )
        self._arrays = dict(group.arrays())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise OSError(
                error.errno,
                f"cannot write to the store {self.path}: {reason}. Finished runs are kept, and "
                "the same call resumes the sweep",
            ) from error


def _files(template: xarray.Dataset, attributes: dict[str, Any], block: Shape) -> dict[str, Any]:
    """Lay out an empty store in memory, where Zarr's many small reads cost little."""
    files: dict[str, Any] = {}
    group = zarr.create_group(files, attributes=attributes, zarr_format=3)
    for name, variable in template.variables.items():
        _create_array(group, str(name), variable, None if name in template.coords else block)
    with warnings.catch_warnings():
        # xarray reads consolidated metadata, which Zarr 3 has yet to standardise.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(files)
    return files


def _create_array(group: zarr.Group, name: str, like: xarray.Variable, block: Shape | None) -> None:
    """Create a coordinate with its values, or (given a block) an empty array of results."""
    text = like.dtype.kind in "UO"
    fill = int(Status.PENDING) if name == "status" else np.nan if like.dtype.kind == "f" else None
    array = group.create_array(
        name,
        shape=like.shape,
        dtype=str if text else like.dtype,
        chunks=(*block, *like.shape[len(block) :]) if block else like.shape,
        fill_value=fill,
        dimension_names=list(map(str, like.dims)),
        attributes=like.attrs,
        compressors=None if like.dtype.kind == "f" else "auto",
    )
    if block is None:
        array[:] = like.values
