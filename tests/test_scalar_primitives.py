"""The primitives as a compiler without vector types, such as MSVC, builds them."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src/kta/_core/simd"
STRIP_WIDTH = 2  # of scalar lanes, at VECTOR_BYTES=16


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_pack_panel_writes_only_the_panel(tmp_path):
    for path in SOURCE_DIRECTORY.iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("#ifdef __GNUC__", "#if 0"))
    definitions = ["-D__forceinline=inline", "-DVARIANT=scalar", "-DVECTOR_BYTES=16"]
    command = ["cc", "-shared", "-fPIC", *definitions, "primitives.c", "-o", "scalar.so", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    # The first member of the table is the float32 pack_panel.
    address = ctypes.c_void_p.in_dll(ctypes.CDLL(tmp_path / "scalar.so"), "scalar").value
    pointer, size = ctypes.c_void_p, ctypes.c_ssize_t
    pack_panel = ctypes.CFUNCTYPE(None, pointer, size, size, pointer, size)(address)
    for feature_count in (1, 4, 7, 130):
        X = np.arange(64 * feature_count, dtype=np.float32).reshape(64, -1)
        buffer = np.full(X.size + 8, -1, np.float32)
        pack_panel(X.ctypes.data, *X.shape, buffer.ctypes.data, len(X))
        expected = X.reshape(-1, STRIP_WIDTH, feature_count).transpose(0, 2, 1)
        assert_array_equal(buffer, np.append(expected, np.full(8, -1)))
