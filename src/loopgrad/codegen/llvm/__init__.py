"""LLVM: a typed builder of its text, the elementwise primitives in that builder, and the toolchain."""
