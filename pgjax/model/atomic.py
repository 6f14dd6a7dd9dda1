"""Writes that happen whole or not at all, and that outlast a power cut once they have returned."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft, which takes the place and permissions of `path` if no error is raised."""
    with _drafted(path) as file:
        yield file
    _sync([path.parent])


def write(files: Mapping[Path, bytes]) -> None:
    """Write each file as `replacing` does, making its folder if need be."""
    changed = _make_folders(files)
    for path, content in files.items():
        with _drafted(path) as file:
            file.write(content)
    _sync(changed)


def create_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Make a folder with these files in it, unless another process gets there first."""
    draft = _draft_of(path)
    try:
        write({draft / name: content for name, content in files.items()})
        draft.rename(path)
    except OSError:
        if not all((path / name).exists() for name in files):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync([path.parent])


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.pgjax-draft")


@contextmanager
def _drafted(path: Path) -> Iterator[BinaryIO]:
    draft = _draft_of(path)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _make_folders(paths: Iterable[Path]) -> set[Path]:
    """Make the folders of these paths, and return every folder that gains an entry."""
    changed = set()
    for path in paths:
        changed |= {path.parent} | {new.parent for new in path.parents if not new.exists()}
        path.parent.mkdir(parents=True, exist_ok=True)
    return changed


def _sync(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            # Windows cannot open a folder, and some network file systems cannot sync one.
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
                raise
