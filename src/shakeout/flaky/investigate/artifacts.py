"""The files in a CI artifact, which is a zip, a tar or one file, and may be gzipped."""

import gzip
import io
import tarfile
import zipfile
import zlib
from itertools import islice

from shakeout.flaky.investigate.rest import MAX_BODY_BYTES, ServiceError

MAX_ARTIFACT_FILES = 2_000

_TAR_MARK, _TAR_MARK_AT = b"ustar", 257


def check_size(size: int, files: int = 1) -> None:
    if size > MAX_BODY_BYTES or files > MAX_ARTIFACT_FILES:
        raise ServiceError(
            f"it is over the limit of {MAX_BODY_BYTES >> 20} MiB or {MAX_ARTIFACT_FILES:,} files"
        )


def files_in(name: str, data: bytes) -> list[tuple[str, bytes]]:
    """By its first bytes, since GitHub serves every artifact from an address that ends in /zip."""
    try:
        if data.startswith(b"\x1f\x8b"):
            name = name.removesuffix(".gz")
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BODY_BYTES + 1)
            check_size(len(data))
        if data.startswith((b"PK\3\4", b"PK\5\6")):
            return _unzipped(data)
        return _untarred(data) if data.startswith(_TAR_MARK, _TAR_MARK_AT) else [(name, data)]
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        OSError,
        EOFError,
        RuntimeError,
    ) as error:
        raise ServiceError(f"it is not a readable zip, tar or gzip file: {error}") from None


def _unzipped(data: bytes) -> list[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [each for each in archive.infolist() if not each.is_dir()]
        check_size(sum(each.file_size for each in members), len(members))
        return [(each.filename, archive.read(each)) for each in members]


def _untarred(data: bytes) -> list[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = list(islice((each for each in archive if each.isfile()), MAX_ARTIFACT_FILES + 1))
        check_size(sum(each.size for each in members), len(members))
        return [(each.name, file.read()) for each in members if (file := archive.extractfile(each))]
