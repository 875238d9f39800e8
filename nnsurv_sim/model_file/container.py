"""A ZIP file of model.json and numeric .npy arrays, which the JSON refers to as {"array": name}."""

import io
import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from nnsurv_sim.core.errors import InputError

FORMAT_NAME, FORMAT_VERSION = "nnsurv-sim model", 1
DOCUMENT_NAME = "model.json"
MAX_UNCOMPRESSED_BYTES = 2_000_000_000


def pack_document(document: dict[str, Any]) -> bytes:
    """Return the file's content. Equal documents give equal bytes."""
    members: dict[str, bytes] = {}

    def extract_arrays(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {key: extract_arrays(item, f"{path}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [extract_arrays(item, f"{path}/{index}") for index, item in enumerate(value)]
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray) or (isinstance(value, float) and not math.isfinite(value)):
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            members[f"{path}.npy"] = buffer.getvalue()
            return {"array": f"{path}.npy"}
        return value

    header = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION}
    members[DOCUMENT_NAME] = json.dumps(header | extract_arrays(document, "arrays")).encode()
    if (byte_count := sum(map(len, members.values()))) > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"the model has {byte_count:,} bytes; the limit is {MAX_UNCOMPRESSED_BYTES:,}"
        )
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in sorted(members, reverse=True):
            archive.writestr(zipfile.ZipInfo(name), members[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


def read_document(path: Path) -> dict[str, Any]:
    """Return the document in `path`, with its arrays. ZIP's checksums detect a damaged file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise ValueError(f"it expands to over {MAX_UNCOMPRESSED_BYTES:,} bytes")

            def insert_array(node: dict[str, Any]) -> Any:
                if node.keys() != {"array"} or not isinstance(node["array"], str):
                    return node
                array = np.load(io.BytesIO(archive.read(node["array"])), allow_pickle=False)
                return array if array.ndim else array.item()

            document = json.loads(archive.read(DOCUMENT_NAME), object_hook=insert_array)
        if document["format"] != FORMAT_NAME:
            raise ValueError(f"its format is not {FORMAT_NAME!r}")
        is_newer = document["format_version"] > FORMAT_VERSION
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is not a model file, or is damaged: {error}") from None
    if is_newer:
        raise InputError(
            f"{path} has model format {document['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade nnsurv-sim"
        )
    return document
