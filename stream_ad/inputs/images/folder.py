"""A folder of pictures to messages."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from stream_ad import limits
from stream_ad.errors import UserError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".tif", ".tiff")
_FIELDS = ("file", "folder")


def picture_messages(
    path: Path, notify: Callable[[str], None], key: Sequence[str] = (), with_content: bool = False
) -> Iterator[bytes]:
    """A JSON message for each picture under a folder, in name order, or for the one that `path` is.

    `file` is its path from `root_of(path)`, and `folder` is the first name on that path. The first field
    of `key` that is neither repeats `folder`. `image` is the file in base64.
    """
    root, names = root_of(path), _names(path, notify) if path.is_dir() else [Path(path.name)]
    alias = [field for field in key if field not in _FIELDS][:1]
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


def holds_pictures(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in SUFFIXES


def root_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _names(folder: Path, notify: Callable[[str], None]) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    pictures, others = list[Path](), list[Path]()
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in (name for name in files + links if not name.startswith(".")):
            found = Path(parent, name).relative_to(folder)
            (pictures if name.lower().endswith(SUFFIXES) else others).append(found)
    if not pictures:
        raise UserError(f"{folder} is a folder with no PNG, JPEG, WebP or TIFF files")
    if others:
        notify(f"leaving out what is not named as a picture: {len(others):,}, such as {min(others)}")
    return sorted(pictures)


def _in_base64(path: Path) -> str:
    try:
        if not path.is_file():
            raise UserError(f"cannot read {path}: it is not an ordinary file")
        if path.stat().st_size > (most := limits.MESSAGE_BYTES // 4 * 3 - 2**14):
            raise UserError(f"{path} has over {most:,} bytes: send its path, and set `images.folder`")
        return base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
