"""Data packed for the page, which web/payload.js unpacks."""

from __future__ import annotations

import base64
import json
import zlib

import numpy as np
import scipy.sparse as sp

# Longer arrays are sent in single precision, which keeps seven digits.
_MAX_DOUBLES = 20_000


def pack(data: object) -> str:
    """JSON, a zero byte and the bytes of the numpy arrays in it, compressed and in base64."""
    arrays = bytearray()

    def store(array: np.ndarray) -> dict[str, object]:
        array = array.ravel().astype(_type_for(array))
        entry = {"$array": array.dtype.name, "offset": len(arrays), "length": array.size}
        # The byte shuffle of HDF5: like bytes lie together, and so compress.
        arrays.extend(array.view(np.uint8).reshape(-1, array.itemsize).T.tobytes())
        return entry

    text = json.dumps(data, default=store, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode() + b"\0" + arrays, 4)).decode()


def compressed_rows(matrix: sp.csr_array) -> dict[str, np.ndarray]:
    """Where a sparse matrix has entries."""
    return {"starts": matrix.indptr, "indices": matrix.indices}


def _type_for(array: np.ndarray) -> str:
    if array.dtype.kind != "f":
        return "u1" if array.itemsize == 1 and array.dtype.kind != "i" else "<i4"
    sizes = abs(array[np.isfinite(array)])
    single = array.itemsize == 4 or array.size > _MAX_DOUBLES
    return "<f4" if single and sizes.max(initial=0) < np.finfo("f4").max else "<f8"
