"""The lint check on the folders of src/ finds each kind of cycle."""

import subprocess
import sys

import pytest

from harness.util import ROOT

SOUND = {
    "base/b.h": "int low(void);\nextern int count;\n",
    "base/b.c": '#include "base/b.h"\nint count;\nint\nlow(void)\n{\n    return 1;\n}\n',
    "task/t.h": '#include "base/b.h"\n/* high(); */\nint high(void);\n',
    "task/t.c": '#include "task/t.h"\nint table[] = { 1 };\nint\nhigh(void)\n{\n    low();\n}\n',
    "route/r.h": "typedef struct { int (*high)(void); } r_t;\n",
}


def check(src, added):
    for name in SOUND | added:
        path = src / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(SOUND.get(name, "") + added.get(name, ""))

    run = subprocess.run(
        [sys.executable, ROOT / "tools/lint/layers.py", src], capture_output=True, text=True
    )
    return run.returncode, run.stderr


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, {}) == (0, "")


@pytest.mark.parametrize(
    ("added", "finding"),
    [
        ({"base/b.c": '#include "task/t.h"\n'}, "includes task/, which is not below base/"),
        ({"base/b.c": '#include "../task/t.h"\n'}, "includes task/"),
        ({"route/r.h": '#include "task/t.h"\n'}, "includes task/, which is not below route/"),
        ({"base/b.h": "int\nhigh(void);\n"}, "declares high, which is defined in task/"),
        ({"base/b.c": "extern int high(void);\n"}, "declares high"),
        ({"base/b.h": "extern int table[];\n"}, "declares table"),
        ({"extra/e.c": ""}, "extra is not in the layers"),
    ],
)
def test_a_cycle_fails(tmp_path, added, finding):
    status, output = check(tmp_path, added)
    assert status == 1 and finding in output
