"""Carries out a Dockerfile with directories and chroot, and refuses what it does not know."""

import json
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
CHROOT = shutil.which("chroot", path=ENVIRONMENT["PATH"])


@dataclass
class Image:
    root: Path
    settings: dict = field(default_factory=dict)

    def clone(self, root):
        run("cp", "-a", self.root, root)
        return Image(root, dict(self.settings))

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def command(self, *words):
        return [CHROOT, f"--userspec={self.settings.get('USER', '0:0')}", self.root, *words]

    @property
    def cmd(self):
        """Only the form with a list makes nginx the process that gets the signal."""
        return self.command(*json.loads(self.settings["CMD"]))


def run(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def debian(root):
    """Stands in for the base image, which like it starts no service that is installed."""
    sources = run("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)")
    suites = dict(line.split()[::-1] for line in sources.splitlines())
    assert "bookworm" in suites, "this needs Debian 12's package sources; run apt-get update"
    run("debootstrap", "--variant=minbase", "bookworm", root, suites["bookworm"])

    lines = [f"deb {uri} {name} main\n" for name, uri in suites.items() if "bookworm" in name]
    (root / "etc/apt/sources.list").write_text("".join(lines))
    policy = root / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    return Image(root)


def instructions(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", "").splitlines()
    return [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]


def copy(source, target, ignored=()):
    if source.is_dir():
        shutil.copytree(
            source,
            target,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda directory, _: ignored if Path(directory) == source else (),
        )
    else:
        shutil.copy(source, target)


def build(dockerfile, context, directory):
    stages = {"debian:12-slim": debian(directory / "debian")}
    ignored = (context / ".dockerignore").read_text().split()

    for number, (instruction, rest) in enumerate(instructions(dockerfile)):
        match instruction, rest.split():
            case "FROM", [parent, *name]:
                image = stages[parent].clone(directory / f"stage{number}")
                stages[name[-1] if name else number] = image
            case "RUN", _:
                run(*image.command("/bin/sh", "-c", rest), env=ENVIRONMENT)
            case "COPY", [stage, source, target] if stage.startswith("--from="):
                copy(stages[stage.removeprefix("--from=")].path(source), image.path(target))
            case "COPY", [source, target]:
                copy(context / source, image.path(target), ignored)
            case (("USER" | "EXPOSE" | "STOPSIGNAL" | "CMD"), _):
                image.settings[instruction] = rest
            case _:
                raise AssertionError(f"unknown instruction: {instruction} {rest}")

    return image
