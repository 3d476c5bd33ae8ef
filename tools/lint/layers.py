"""Checks that the folders of src/ depend on each other in one direction.

Usage: layers.py SRC

A folder may include only folders on lower lines of LAYERS, which rules out
cycles of includes. A function or a variable must also be defined in the folder
that declares it, or a lower folder could call a higher one without an include.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = """
    conf
    mcp manage
    http
    skill
    auth card
    task route
    trace
    wire store call
    base
"""

RANK = {
    folder: rank
    for rank, line in enumerate(reversed(LAYERS.strip().splitlines()))
    for folder in line.split()
}

COMMENT_OR_STRING = re.compile(r"/\*.*?\*/|\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'", re.DOTALL)
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
DIRECTIVE = re.compile(r"^\s*#(?:.*\\\n)*.*", re.MULTILINE)
NAME = re.compile(r"(\w+)\s*(?:\(.*|\[.*|=.*)?$", re.DOTALL)


def statements(source: str) -> Iterator[tuple[str, bool]]:
    """Each statement at file scope, up to any brace, and whether it has one."""
    code = DIRECTIVE.sub("", COMMENT_OR_STRING.sub(" ", source))
    depth, head = 0, ""

    for piece in re.split(r"([{};])", code):
        if depth == 0 and piece in "{;" and piece:
            yield head.strip(), piece == "{"
            head = ""
        elif depth == 0:
            head += piece

        depth += (piece == "{") - (piece == "}")


def symbols(source: str) -> Iterator[tuple[str, bool]]:
    """Each external function or variable, and whether this defines it."""
    for text, has_body in statements(source):
        name = NAME.search(text)

        if name and name.start() and not re.match(r"(static|typedef)\b|struct \w+$", text):
            is_prototype = text.endswith(")") and not has_body
            yield name[1], not (is_prototype or text.startswith("extern"))


def findings(src: Path) -> Iterator[str]:
    files = sorted(src.rglob("*.[ch]"))
    declared: list[tuple[str, Path, str]] = []
    defined: dict[str, str] = {}

    for path in files:
        folder = path.relative_to(src).parts[0]
        source = path.read_text()

        if folder not in RANK:
            yield f"{path}: {folder} is not in the layers of {Path(__file__).name}"
            continue

        for include in INCLUDE.findall(source):
            for target in ((path.parent / include).resolve(), (src / include).resolve()):
                if target.is_file() and target.is_relative_to(src.resolve()):
                    other = target.relative_to(src.resolve()).parts[0]

                    if other != folder and RANK.get(other, 0) >= RANK[folder]:
                        yield f"{path}: includes {other}/, which is not below {folder}/"

        for name, is_definition in symbols(source):
            if is_definition:
                defined[name] = folder
            else:
                declared.append((name, path, folder))

    for name, path, folder in declared:
        if defined.get(name, folder) != folder:
            yield f"{path}: declares {name}, which is defined in {defined[name]}/"


if __name__ == "__main__":
    sys.exit("\n".join(findings(Path(sys.argv[1]))) or None)
