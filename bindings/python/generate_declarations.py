"""Writes weft's host headers as ctypes declarations: generate_declarations.py INCLUDE OUTPUT

Pointers are plain addresses, with three exceptions: `const char *` is a string; a pointer to a struct is typed where
Python may follow it, so neither in a call's arguments nor if it leads to the device; and in the structs that kernels
get, every pointer is a 64-bit number, so that NumPy can describe them.
"""

import re
import subprocess
import sys
from pathlib import Path

from pycparser import CParser, c_ast, c_generator

FOR_KERNELS = "handles.h", "watch.h"

SCALARS = {"void": "None", "_Bool": "c_bool", "size_t": "c_size_t", "intptr_t": "c_ssize_t", "pthread_t": "c_ulong"}
SCALARS |= {name: f"c_{name}" for name in ["char", "int", "float", "double"]}
SCALARS |= {f"{sign}int{bits}_t": f"c_{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]}

HEAD = """\"\"\"weft's host headers, for ctypes. The build writes this file.\"\"\"

from ctypes import *
from typing import Any

from weft._native.structs import Status, Struct
"""


def preprocess(include: Path) -> str:
    """Only weft's own lines, since the parser knows none of the extensions that the C library's headers use."""
    source = "".join(f"#include <weft/{header.name}>\n" for header in sorted(include.glob("weft/*.h")))
    command = ["gcc", "-E", "-D__thread=", f"-I{include}", "-x", "c", "-"]
    output = subprocess.run(command, input=source, check=True, stdout=subprocess.PIPE, text=True).stdout
    sections = re.findall(r'^(# \d+ "(.*?)".*?)(?=^# |\Z)', output, re.MULTILINE | re.DOTALL)
    own = "".join(text for text, path in sections if Path(path).parent == include / "weft")
    return "".join(f"typedef int {name};\n" for name in SCALARS if name.endswith("_t")) + own


class Translator:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, int] = {}
        self.enums: dict[str, list[str]] = {}
        self.functions: dict[str, str] = {}
        self.aliases: dict[str, c_ast.Node] = {}  # typedefs that need no name in Python
        self.named: dict[str, c_ast.Node] = {}  # structs and function types, which have one

    def resolve(self, node: c_ast.Node) -> str | c_ast.Node:
        """The name of the type, or the node that declares it if it has none."""
        while isinstance(node, c_ast.TypeDecl | c_ast.Typename | c_ast.Decl):
            node = node.type
        if isinstance(node, c_ast.IdentifierType):
            name = " ".join(node.names)
            return self.resolve(self.aliases[name]) if name in self.aliases else name
        return node.name if isinstance(node, c_ast.Struct) and node.name else node

    def pointer(self, target: c_ast.Node, typed: bool) -> str:
        meant = self.resolve(target)
        if meant == "char" and "const" in target.quals:
            return "c_char_p"
        if typed and isinstance(meant, c_ast.FuncDecl):
            return self.callback(meant)
        if typed and isinstance(meant, str) and meant in self.named:
            return meant if isinstance(self.named[meant], c_ast.FuncDecl) else f"POINTER({meant})"
        return "c_void_p"

    def spell(self, node: c_ast.Node, typed: bool = True) -> str:
        meant = self.resolve(node)
        if isinstance(meant, c_ast.PtrDecl | c_ast.ArrayDecl):  # an array here is a parameter
            return self.pointer(meant.type, typed)
        if isinstance(meant, c_ast.Enum):
            return "c_int"
        assert isinstance(meant, str)
        return SCALARS.get(meant, meant)

    def field(self, node: c_ast.Node, owner: str, for_kernels: bool) -> str:
        meant = self.resolve(node)
        if isinstance(meant, c_ast.ArrayDecl):
            return f"{self.field(meant.type, owner, for_kernels)} * {self.evaluate(meant.dim)}"
        if isinstance(meant, c_ast.Struct):
            self.struct(owner, meant)
            return owner
        return "c_uint64" if for_kernels and isinstance(meant, c_ast.PtrDecl) else self.spell(node)

    def parameters(self, function: c_ast.FuncDecl, typed: bool) -> list[str]:
        fixed = (each for each in function.args.params if not isinstance(each, c_ast.EllipsisParam))
        return [spelled for each in fixed if (spelled := self.spell(each, typed)) != "None"]

    def callback(self, function: c_ast.FuncDecl) -> str:
        """It gives a string by its address, since ctypes would not keep one alive."""
        result = self.spell(function.type).replace("c_char_p", "c_void_p")
        return f"CFUNCTYPE({', '.join([result, *self.parameters(function, typed=True)])})"

    def evaluate(self, expression: c_ast.Node) -> int:
        """The headers' constant expressions are Python's too."""
        return int(eval(c_generator.CGenerator().visit(expression), {}, self.constants))

    def enum(self, node: c_ast.Enum) -> None:
        value = -1
        for each in node.values.enumerators:
            value = self.constants[each.name] = self.evaluate(each.value) if each.value else value + 1
            self.lines.append(f"{each.name} = {value}")
        if node.name:
            self.enums[node.name] = [each.name.removeprefix("WEFT_") for each in node.values.enumerators]

    def struct(self, name: str, node: c_ast.Struct) -> None:
        """The class comes before its fields, which may point to it."""
        self.named[name] = node
        self.lines.append(f"class {name}(Struct): ...")
        fields = [
            f"({each.name!r}, {self.field(each, f'{name}_{each.name}', is_for_kernels(node))})" for each in node.decls
        ]
        self.lines.append(f"{name}._fields_ = [{', '.join(fields)}]")

    def element(self, node: c_ast.Node) -> str | c_ast.Node:
        meant = self.resolve(node)
        return self.element(meant.type) if isinstance(meant, c_ast.ArrayDecl) else meant

    def result(self, function: c_ast.FuncDecl) -> str:
        if getattr(function.type.type, "names", None) == ["weft_status"]:
            return "Status"
        target = self.resolve(function.type.type) if isinstance(function.type, c_ast.PtrDecl) else None
        on_device = target in self.named and is_for_kernels(self.named[target])
        return self.spell(function.type, typed=not on_device)

    def translate(self, source: str) -> str:
        # ctypes cannot align a struct further than its fields. Those that ask for it are for kernels, and stay opaque.
        opaque = set(re.findall(r"__attribute__\(\(aligned\(\w+\)\)\) (\w+)", source))
        for node in CParser().parse(re.sub(r"__attribute__\(\(.*?\)\)(?=[ ;])", "", source)).ext:
            if isinstance(node, c_ast.FuncDef) or node.name in SCALARS:
                continue
            declared = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
            if isinstance(declared, c_ast.Enum):
                self.enum(declared)
            if isinstance(node, c_ast.Decl) and isinstance(declared, c_ast.FuncDecl):
                self.functions[node.name] = ", ".join([self.result(declared), *self.parameters(declared, typed=False)])
            elif isinstance(declared, c_ast.FuncDecl):
                self.lines.append(f"{node.name} = {self.callback(declared)}")
                self.named[node.name] = declared
            elif isinstance(declared, c_ast.Struct) and declared.decls:
                if declared.name in opaque or any(self.element(each) in opaque for each in declared.decls):
                    opaque.add(declared.name)
                else:
                    self.struct(declared.name, declared)
            elif isinstance(node, c_ast.Typedef) and not isinstance(declared, c_ast.Struct):
                self.aliases[node.name] = node.type
        functions = "".join(f"    {name!r}: ({types},),\n" for name, types in self.functions.items())
        tables = f"ENUMS = {self.enums!r}", f"FUNCTIONS: dict[str, tuple[Any, ...]] = {{\n{functions}}}\n"
        return "\n".join([HEAD, *self.lines, *tables])


def is_for_kernels(node: c_ast.Node) -> bool:
    return Path(node.coord.file).name in FOR_KERNELS


if __name__ == "__main__":
    include, output = map(Path, sys.argv[1:])
    output.write_text(Translator().translate(preprocess(include)))
