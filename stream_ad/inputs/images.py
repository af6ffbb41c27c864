"""Finds the image in a message (its bytes, base64 in a field, or a path), and reads a folder as messages."""

import base64
import binascii
import io
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec

from stream_ad import limits
from stream_ad.errors import UserError
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import format_path, lookup, parse_path

USUAL_FIELDS = ("image", "picture", "photo", "frame", "file", "path")

_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]\s*[\"{}\]]")
_DATA_URL = re.compile(r"data:[^,]{0,100},")
BASE64_IMAGE = re.compile(r"[/_]9j[/_]|iVBORw0KGg|UklGR|SUk[qr]A|TU0AK")  # how the four formats begin
IMAGE_BYTES = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II[*+]\0|MM\0[*+]", re.DOTALL)
_URL_SAFE = str.maketrans("-_", "+/")
_MAX_PATH_CHARACTERS = 4096

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff")
_FILE_FIELDS = ("file", "folder")


class _RawImage(dict[str, Any]):
    """The document of a message that is not JSON. It has no fields."""

    def __init__(self, content: bytes) -> None:
        self.content = content


class ImageReader:
    def __init__(self, fields: Sequence[str], folder: Path | None, only_json: bool) -> None:
        """The image is in the first of `fields` that a message has, or else in the first usual one."""
        self._paths = [parse_path(field) for field in fields or USUAL_FIELDS]
        self._folder, self._only_json = folder, only_json

    def read(self, message: bytes) -> list[dict[str, Any]]:
        """Quick: the image is not looked at. Raises Unreadable."""
        if not self._only_json and not _JSON.match(message):
            return [_RawImage(message)]
        documents = read_records(message)
        if len(documents) > 1:
            raise Unreadable("several_images", "a message holds one picture, and this is a list of several")
        return documents

    def require_image(self, document: dict[str, Any]) -> None:
        if not isinstance(document, _RawImage) and not self._source(document)[1]:
            wanted = ", ".join(map(format_path, self._paths))
            raise Unreadable("no_image", f"no picture is in any of {wanted}: name its field in `fields`")

    def field_of(self, document: dict[str, Any]) -> str:
        return self._source(document)[0]

    def name_of(self, document: dict[str, Any]) -> tuple[str, str] | None:
        """The field that names the image's file, and that name."""
        for field, value in (self._source(document), *((it, document.get(it)) for it in ("file", "path"))):
            if isinstance(value, str) and _is_path(value):
                return field, value
        return None

    def open(self, document: dict[str, Any]) -> IO[bytes]:
        """Raises Unreadable."""
        _, value = self._source(document)
        if isinstance(value, bytes):
            return io.BytesIO(value)
        if self._folder and _is_path(value):
            return _open_under(self._folder, value)
        if "." in value and _is_path(value):
            raise Unreadable("no_folder", "the message names a file: set `images.folder` to read it")
        start = found.end() if (found := _DATA_URL.match(value)) else 0
        try:
            return io.BytesIO(binascii.a2b_base64(value[start:].translate(_URL_SAFE) + "=="))
        except ValueError:
            raise Unreadable("invalid_base64", "the picture's field is not valid base64") from None

    def require_folder(self) -> None:
        if self._folder and not os.path.isdir(self._folder):  # noqa: PTH112 (never raises)
            raise UserError(f"images.folder: there is no folder {self._folder}")

    def _source(self, document: dict[str, Any]) -> tuple[str, str | bytes]:
        if isinstance(document, _RawImage):
            field, content = format_path(self._paths[0]), document.content
            names_a_file = self._folder and len(content) < _MAX_PATH_CHARACTERS and b"\0" not in content
            return field, content.decode(errors="replace").strip() if names_a_file else content
        for path in self._paths:
            if type(value := lookup(document, path)) is str and value:
                return format_path(path), value
        return "", ""


def _is_path(value: str) -> bool:
    return len(value) < _MAX_PATH_CHARACTERS and not _DATA_URL.match(value) and not BASE64_IMAGE.match(value)


def _open_under(folder: Path, name: str) -> IO[bytes]:
    try:
        root = os.path.realpath(folder)
        path = Path(os.path.realpath(Path(root, name)))
        if not path.is_relative_to(root):
            raise Unreadable("outside_folder", "the path, or a link on it, leads outside the images' folder")
        descriptor = _descend(root, path.relative_to(root).parts)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a valid path"
        raise Unreadable("no_file", f"cannot open the picture's file: {cause}") from None
    found = os.fstat(descriptor)
    if stat.S_ISREG(found.st_mode) and found.st_size <= limits.IMAGE_FILE_BYTES:
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    if stat.S_ISREG(found.st_mode):
        raise Unreadable("too_large", f"the file has over {limits.IMAGE_FILE_BYTES:,} bytes")
    raise Unreadable("no_file", "the path does not name an ordinary file")


def _descend(root: str, names: Sequence[str]) -> int:
    """Follows no link, so one that appears after the check leads nowhere. Never waits on a pipe."""
    descriptor = os.open(root, os.O_RDONLY)
    for name in names:
        parent = descriptor
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def image_messages(
    path: Path, notify: Callable[[str], None], key: Sequence[str] = (), with_content: bool = False
) -> Iterator[bytes]:
    """A JSON message for each image under a folder, in name order, or for the one that `path` is.

    `file` is its path from `root_of(path)`, and `folder` is the first name on that path. The first field
    of `key` that is neither repeats `folder`. `image` is the file in base64.
    """
    root, names = root_of(path), _names(path, notify) if path.is_dir() else [Path(path.name)]
    alias = [field for field in key if field not in _FILE_FIELDS][:1]
    if alias:
        notify(f"each picture's {alias[0]} is the name of its subfolder")
    for name in names:
        file = os.fsencode(name.as_posix()).decode(errors="replace")
        message = {"file": file} | dict.fromkeys(
            ("folder", *alias), file.split("/")[0] if "/" in file else ""
        )
        # No message may name a file outside the folder, but the user's own links may lead there.
        if with_content or ((root / name).is_symlink() and (root / name).is_file()):
            message["image"] = _in_base64(root / name)
        yield msgspec.json.encode(message)


def holds_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in SUFFIXES


def root_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _names(folder: Path, notify: Callable[[str], None]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    images, others = list[Path](), list[Path]()
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in (name for name in files + links if not name.startswith(".")):
            found = Path(parent, name).relative_to(folder)
            (images if name.lower().endswith(SUFFIXES) else others).append(found)
    if not images:
        raise UserError(f"{folder} is a folder with no PNG, JPEG, WebP or TIFF files")
    if others:
        notify(f"leaving out what is not named as a picture: {len(others):,}, such as {min(others)}")
    return sorted(images)


def _in_base64(path: Path) -> str:
    try:
        if not path.is_file():
            raise UserError(f"cannot read {path}: it is not an ordinary file")
        if path.stat().st_size > (most := limits.MESSAGE_BYTES // 4 * 3 - 2**14):
            raise UserError(f"{path} has over {most:,} bytes: send its path, and set `images.folder`")
        return base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
