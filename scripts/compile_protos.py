"""Compiles `src/loopgrad/protos/schema/*.proto` into the descriptor set that the package loads.

Run it after changing a schema. It needs `grpcio-tools`, which users of the package do not.
"""

import subprocess
import sys
from pathlib import Path

SCHEMA = Path(__file__).resolve().parent.parent / "src" / "loopgrad" / "protos" / "schema"

if __name__ == "__main__":
    out = sys.argv[1] if len(sys.argv) > 1 else SCHEMA / "descriptors.binpb"
    files = sorted(path.name for path in SCHEMA.glob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, f"-I{SCHEMA}", "--include_imports", f"--descriptor_set_out={out}", *files], check=True)
