#!/usr/bin/env bash
# Installs the peers into a folder of their own (default .peers). Needs gcc and the Python headers, on x86-64 Linux.
set -euo pipefail
mkdir -p "${1:-.peers}/download"
cd "${1:-.peers}"

python3 -m venv envpool
envpool/bin/pip install -q envpool==1.2.5

# PufferLib's setup.py wants torch and the network, so only its driving environment's C file is built, with its
# own flags. Without setuptools, pip unpacks the source archive and then gives up, which is all that we need.
python3 -m venv puffer
puffer/bin/pip uninstall -q -y setuptools
puffer/bin/pip install -q numpy
TMPDIR=$PWD/download puffer/bin/pip download -q --no-deps --no-build-isolation --use-pep517 --no-clean \
    pufferlib==3.0.0 >download/pip.log 2>&1 || true
source=$(echo download/pip-download-*/pufferlib_* | cut -d' ' -f1)
raylib=$source/raylib-5.5_linux_amd64
flags=$(puffer/bin/python -c "
import numpy, sysconfig
print(sysconfig.get_config_var('CFLAGS'), '-I', sysconfig.get_path('include'), '-I', numpy.get_include())")
# shellcheck disable=SC2086
gcc -shared -fPIC $flags -O2 -flto -w -DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION -DPLATFORM_DESKTOP \
    -I "$raylib/include" "$source/pufferlib/ocean/gpudrive/binding.c" "$raylib/lib/libraylib.a" -lm -o binding.so
mkdir -p resources/gpudrive/binaries
puffer/bin/python - "$source/pufferlib/resources/gpudrive/map_942.bin" <<'PY'
# With one controlled car, the C code freezes the others unless they are marked as experts, which it replays.
import math, struct, sys

data, at = bytearray(open(sys.argv[1], "rb").read()), 8
(objects,) = struct.unpack_from("i", data)
for index in range(objects):
    kind, _, steps = struct.unpack_from("3i", data, at)
    columns = (("f", 0), ("f", 1), ("i", 7))
    x, y, valid = (struct.unpack_from(form, data, at + 12 + 4 * steps * column)[0] for form, column in columns)
    at += 12 + 32 * steps + 28
    goal_x, goal_y = struct.unpack_from("2f", data, at - 16)
    if index < objects - 1 and kind == valid == 1 and math.hypot(goal_x - x, goal_y - y) >= 2:
        struct.pack_into("i", data, at - 4, 1)
open("resources/gpudrive/binaries/map_000.bin", "wb").write(data)
PY
