"""Makes loopgrad write and link the object code of macOS, on a Linux whose C functions are called in the same way.

Call `pretend` before anything is compiled. `NEEDED` gains each name that the code wants from the process.
"""

import ctypes
import functools
import platform
import re
import struct

import llvmlite.binding as llvm

from loopgrad.codegen.llvm import releases

TRIPLE = f"{platform.machine().replace('aarch64', 'arm64')}-apple-darwin23.0.0"
LC_SYMTAB, UNDEFINED, EXPORTED = 2, 0x1, 0xF
NEEDED = set()
# Each is exported for both processors by the `libSystem.tbd` of Apple's SDK. Look a name up there before adding it.
_LOOKED_UP = """
    __bzero __exp10 __sincos_stret bzero calloc free malloc memcpy memmove memset memset_pattern16 realloc
    clock_gettime madvise sched_yield usleep pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize
    pthread_cond_broadcast pthread_cond_init pthread_cond_wait pthread_create pthread_mutex_init pthread_mutex_lock
    pthread_mutex_unlock
    acos acosh asin asinh atan atan2 atanh cbrt ceil cexp clog cos cosh cpow csqrt erf erfc exp exp2 expm1 floor fmod
    hypot ldexp lgamma log log10 log1p log2 pow rint sin sinh tan tanh tgamma trunc"""
IN_LIBSYSTEM = set(_LOOKED_UP.split())

# What LLVM calls of its own accord, and only Apple's C library has.
APPLES_OWN = """
declare void @sincos(double, ptr, ptr)
declare double @exp10(double)
declare ptr @memset(ptr, i32, i64)

define {double, double} @__sincos_stret(double %x) "no-builtins" {
  %both = alloca {double, double}
  %second = getelementptr double, ptr %both, i64 1
  call void @sincos(double %x, ptr %both, ptr %second)
  %result = load {double, double}, ptr %both
  ret {double, double} %result
}
define double @__exp10(double %x) "no-builtins" {
  %y = call double @exp10(double %x)
  ret double %y
}
define void @__bzero(ptr %start, i64 %size) "no-builtins" {
  call ptr @memset(ptr %start, i32 0, i64 %size)
  ret void
}
define void @memset_pattern16(ptr %start, ptr %pattern, i64 %size) "no-builtins" {
entry:
  br label %test
test:
  %i = phi i64 [0, %entry], [%next, %copy]
  %more = icmp ult i64 %i, %size
  br i1 %more, label %copy, label %done
copy:
  %place = and i64 %i, 15
  %from = getelementptr i8, ptr %pattern, i64 %place
  %to = getelementptr i8, ptr %start, i64 %i
  %byte = load i8, ptr %from
  store i8 %byte, ptr %to
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}"""


def symbols_of(image, wanted_kind):
    """Of a 64-bit Mach-O object, without their leading underscore."""
    assert image[:4] == b"\xcf\xfa\xed\xfe"
    at = 32
    while (command := struct.unpack_from("<6I", image, at))[0] != LC_SYMTAB:
        at += command[1]
    _, _, first, count, strings, _ = command
    entries = struct.iter_unpack("<IB11x", image[first : first + 16 * count])
    starts = [strings + start for start, kind in entries if kind == wanted_kind]
    return {image[start + 1 : image.index(0, start)].decode() for start in starts}


def pretend():
    """This process's linker takes Mach-O too, but leaves the underscores to us."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine, process = llvm.create_lljit_compiler(use_jit_link=True), ctypes.CDLL(None)
    own = set(re.findall(r"^define .*@(\w+)", APPLES_OWN, re.MULTILINE))
    machine = llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")
    with releases.parsed(APPLES_OWN) as module:
        builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module)).add_current_process()
    stand_ins = functools.reduce(type(builder).export_symbol, own, builder).link(engine, "apple")

    class Library(dict):
        """It keeps the code loaded."""

    class Builder(llvm.JITLibraryBuilder):
        def __init__(self):
            super().__init__()
            self.wanted, self.given, self.exported = set(), set(), []

        def add_object_img(self, image):
            self.wanted |= symbols_of(image, UNDEFINED)
            self.given |= symbols_of(image, EXPORTED)
            return super().add_object_img(image)

        def import_symbol(self, name, address):
            self.given.add(name)
            return super().import_symbol(f"_{name}", address)

        def export_symbol(self, name):
            self.exported.append(name)
            return super().export_symbol(f"_{name}")

        def link(self, *args):
            for name in self.wanted - self.given:
                NEEDED.add(name)
                address = stand_ins[name] if name in own else ctypes.cast(process[name], ctypes.c_void_p).value
                self.import_symbol(name, address)
            linked = super().link(*args)
            library = Library({name: linked[f"_{name}"] for name in self.exported})
            library.linked = linked
            return library

    llvm.JITLibraryBuilder = Builder
    llvm.get_process_triple = lambda: TRIPLE
