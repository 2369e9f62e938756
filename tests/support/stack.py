"""A Pulumi project in a folder of its own, driven through the real `pulumi` command."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

_PROJECT = "name: {name}\nruntime:\n  name: python\n  options:\n    virtualenv: {python}\n"
_MODULES = {"dynamic": "pulumi_fleet", "native": "pulumi_fleet.native"}


class Stack:
    """Commands take their environment from os.environ, which the fixtures have pointed at a sandbox."""

    def __init__(self, directory, name="dev", project="tests", kind="dynamic"):
        assert shutil.which("pulumi"), "These tests need the Pulumi engine. `make setup` provides it."
        self.directory, self.name, self.project, self.kind = Path(directory), name, project, kind
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "Pulumi.yaml").write_text(_PROJECT.format(name=project, python=sys.prefix))
        self.pulumi("stack", "init", name)

    def program(self, text):
        """`pulumi` and `Fleet` are imported already."""
        header = f"import pulumi\nfrom {_MODULES[self.kind]} import Fleet\n\n"
        (self.directory / "__main__.py").write_text(header + textwrap.dedent(text))

    def declare(self, **fleets):
        """Each keyword is a resource's name and its arguments."""
        self.program("\n".join(f"Fleet({name!r}, **{arguments!r})" for name, arguments in fleets.items()))

    def start(self, *arguments, **options):
        command = ["pulumi", "--non-interactive", "--color=never", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        # Compiling our code anew in every process would take a third of a command's time.
        options["env"] = {**options.get("env", os.environ), "PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.Popen(command, cwd=self.directory, text=True, **pipes, **options)

    def pulumi(self, *arguments, fails=False):
        """Returns all that it printed."""
        process = self.start(*arguments)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def preview(self, *options, fails=False):
        return self.pulumi("preview", *options, fails=fails)

    def up(self, *options, fails=False):
        return self.pulumi("up", "--yes", "--skip-preview", *options, fails=fails)

    def refresh(self, *options, fails=False):
        return self.pulumi("refresh", "--yes", "--skip-preview", *options, fails=fails)

    def destroy(self, *options, fails=False):
        return self.pulumi("destroy", "--yes", "--skip-preview", *options, fails=fails)

    def export(self, *options):
        return json.loads(self.pulumi("stack", "export", *options))

    @property
    def state_file(self):
        """What `stack export` prints, without the cost of a command."""
        backend = Path(os.environ["PULUMI_BACKEND_URL"].removeprefix("file://"))
        return backend / ".pulumi/stacks" / self.project / f"{self.name}.json"

    def resources(self):
        checkpoint = json.loads(self.state_file.read_text())["checkpoint"]
        # `pulumi state` writes the key with a capital.
        return (checkpoint.get("latest") or checkpoint.get("Latest") or {}).get("resources") or []

    def fleets(self):
        """The saved resources by name. Each has `id`, `urn` and `outputs`."""
        found = [saved for saved in self.resources() if saved["type"].endswith(":Fleet")]
        return {saved["urn"].split("::", 3)[3]: saved for saved in found}

    def exported(self):
        """What the program gave to `pulumi.export`."""
        return next(saved for saved in self.resources() if saved["type"] == "pulumi:pulumi:Stack")["outputs"]

    def command(self, *arguments, **options):
        """Runs `pulumi-fleet` in the project's folder."""
        command = [str(Path(sys.executable).with_name("pulumi-fleet")), *arguments]
        return subprocess.run(command, cwd=self.directory, text=True, capture_output=True, **options)
