"""A `Fleet` whose dynamic provider does nothing. It saves its inputs, and any outputs that it is handed."""

import json
from pathlib import Path
from typing import Any

from pulumi import dynamic


class Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        file = Path(props["outputs_file"])
        return dynamic.CreateResult(file.stem, props | json.loads(file.read_text()))

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)


class Fleet(dynamic.Resource):
    def __init__(self, name: str, **inputs: Any) -> None:
        super().__init__(Provider(), name, inputs | {"outputs_file": str(Path(f"{name}.json").absolute())})
