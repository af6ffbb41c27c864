"""A model folder: versions v0001, v0002 and so on, each of plain files and a manifest that verifies them."""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from stream_ad.errors import CorruptState, NewerFormat, UserError
from stream_ad.models.version import ModelVersion

FORMAT = 1
MANIFEST = "manifest.json"
_VERSION = re.compile(r"v[0-9]{4,}")
_FILE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}")


class _ManifestHeader(msgspec.Struct):
    format: int


class _Manifest(_ManifestHeader):
    name: str
    pipeline: dict[str, Any]
    pipeline_sha256: str
    files: dict[str, str]  # each name's SHA-256


def save_model(folder: Path, pipeline: Mapping[str, Any], files: Mapping[str, bytes]) -> ModelVersion:
    """Add the next version. A reader sees all of it or none, and two writers never share a number."""
    for name in files:
        if name == MANIFEST or not _FILE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a model's file")
    staging = folder / f".writing-{uuid.uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        for name, content in files.items():
            _write(staging / name, content)
        checksums = {name: _sha256(content) for name, content in files.items()}
        while True:
            name = f"v{max((int(taken[1:]) for taken in versions(folder)), default=0) + 1:04}"
            manifest = _Manifest(FORMAT, name, dict(pipeline), _settings_sha256(pipeline), checksums)
            _write(staging / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
            try:
                staging.rename(folder / name)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            else:
                return ModelVersion(name, pipeline, files)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def require_writable(folder: Path) -> None:
    """Refuse, before any training, a folder that could not take the result."""
    if (folder / MANIFEST).exists():
        raise UserError(f"{folder} is one version of a model, which never changes: name the folder above it")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"cannot save a model in {folder}: {nearest} is not a folder that can be written")


def load_model(folder: Path, name: str | None = None) -> ModelVersion:
    """The named version, or the newest. `folder` may also be one version's own folder."""
    version = _locate(folder, name)
    manifest = _read_manifest(version)
    files = {}
    for file_name, checksum in manifest.files.items():
        path = version / file_name
        if not _FILE_NAME.fullmatch(file_name) or not path.resolve().is_relative_to(version.resolve()):
            raise CorruptState(f"model {version} is damaged: it names a file outside its folder")
        if not path.is_file():
            raise CorruptState(f"model {version} is damaged: {file_name} is missing")
        files[file_name] = path.read_bytes()
        if _sha256(files[file_name]) != checksum:
            raise CorruptState(f"model {version} is damaged: {file_name} does not match its checksum")
    return ModelVersion(manifest.name, manifest.pipeline, files)


def model_for(path: Path | None) -> ModelVersion | None:
    """The model that a pipeline's `model` setting names."""
    return None if path is None else load_model(path)


def versions(folder: Path) -> list[str]:
    """Oldest first."""
    names = [entry.name for entry in folder.iterdir() if _VERSION.fullmatch(entry.name)]
    return sorted(names, key=lambda name: int(name[1:]))


def version_folders(path: Path) -> list[Path]:
    """Those that a pipeline's `model` allows, newest first. There are none while it cannot be read."""
    try:
        return [path] if (path / MANIFEST).is_file() else [path / name for name in reversed(versions(path))]
    except OSError:
        return []


def stamp_of(version: Path) -> list[tuple[str, int, int]]:
    """Changes when any of a version's files does, as while it is being copied in."""
    try:
        return sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in version.iterdir())
    except OSError:
        return []


def _locate(folder: Path, name: str | None) -> Path:
    if (folder / MANIFEST).is_file():
        if name is None or name == _read_manifest(folder).name:
            return folder
        raise UserError(f"{folder} holds one model version, and it is not {name}")
    found = versions(folder) if folder.is_dir() else []
    if not found:
        raise UserError(
            f"there is no model in {folder}: make one with `stream-ad train INPUT --out DIR`, "
            "or with --rules-only for a pipeline that is to learn from its stream"
        )
    if name is not None and name not in found:
        raise UserError(f"{folder} has no version {name}; the newest is {found[-1]}")
    return folder / (name or found[-1])


def _read_manifest(version: Path) -> _Manifest:
    if not (version / MANIFEST).is_file():
        raise CorruptState(f"model {version} is damaged: {MANIFEST} is missing")
    content = (version / MANIFEST).read_bytes()
    try:
        written = msgspec.json.decode(content, type=_ManifestHeader).format
        if written > FORMAT:
            raise NewerFormat(
                f"model {version} has format {written}, and this release reads up to {FORMAT}: "
                "upgrade stream-ad"
            )
        manifest = msgspec.json.decode(content, type=_Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise CorruptState(f"model {version} is damaged: {MANIFEST}: {error}") from None
    if _settings_sha256(manifest.pipeline) != manifest.pipeline_sha256:
        raise CorruptState(f"model {version} is damaged: its settings do not match their checksum")
    return manifest


def _settings_sha256(pipeline: Mapping[str, Any]) -> str:
    return _sha256(msgspec.json.encode(dict(pipeline), order="sorted"))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
