"""Scripts in the place of GPU tools. Their output follows the vendors' documents, and no real card."""

import json
import shlex
import shutil
import subprocess

from fleet_provider.hosts.operations import probe_script
from fleet_provider.hosts.probe.parse import read_probe
from fleet_provider.hosts.scripts.compose import parse_answer
from tests.support.hosts import PATIENCE

T400, A40 = "NVIDIA T400 4GB, 4096, 0, 0", "NVIDIA A40, 46068, 0, 0"


def tool(answers):
    """`answers` has, for each shell pattern of the arguments, the output or the output and the exit code."""
    cases = []
    for pattern, answer in answers.items():
        text, code = (answer, 0) if isinstance(answer, str) else answer
        cases.append(f"{pattern}) printf '%s\\n' {shlex.quote(text)}; exit {code} ;;")
    return '#!/bin/sh\ncase "$*" in\n' + "\n".join(cases) + "\n*) echo Invalid argument; exit 2 ;;\nesac\n"


def nvidia_smi(*cards, apps=(), mig=None, remark="", code=0):
    """A card is `name, total, used, load`, and an app `GPU-0, pid, name, MiB`. `mig` has profiles by card."""
    mig, rows, modes, listing = mig or {}, [], [], []
    for index, card in enumerate(cards):
        rows.append(f"{index}, GPU-{index}, {card}")
        modes.append(f"{index}, {'Enabled' if index in mig else '[N/A]'}")
        listing.append(f"GPU {index}: {card.partition(',')[0]} (UUID: GPU-{index})")
        for number, profile in enumerate(mig.get(index, ())):
            listing.append(f"  MIG {profile:12}Device  {number}: (UUID: MIG-{index}-{number})")
    outputs = {"*mig.mode*": modes, "--query-gpu*": rows, "--query-compute-apps*": apps, "-L": listing}
    return tool({pattern: ("\n".join([*lines, remark]), code) for pattern, lines in outputs.items()})


def amd_smi(count, apps=(), hip_ids=None, nodes=None):
    """An app is `(card, pid, name, MiB)`. Without `hip_ids`, the tool is too old for `list -e`."""

    def each(describe):
        return json.dumps([{"gpu": index, **describe(index)} for index in range(count)], indent=4)

    def listed(index):
        found = [
            {"name": name, "pid": pid, "memory_usage": {"vram_mem": {"value": mib * 2**20, "unit": "B"}}}
            for card, pid, name, mib in apps
            if card == index
        ]
        return {"process_list": [{"process_info": info} for info in found]}

    size, used = ({"value": mib, "unit": "MB"} for mib in (196592, 283))
    answers = {
        "static*": each(lambda _: {"asic": {"market_name": "AMD Instinct MI300X"}, "vram": {"size": size}}),
        "metric*": each(lambda _: {"mem_usage": {"used_vram": used}}),
        "process*": each(listed),
        "'list --json'": each(lambda index: {"node_id": nodes[index]} if nodes else {}),
    }
    if hip_ids:
        answers["'list -e --json'"] = each(lambda index: {"hip_id": hip_ids[index]})
    return tool(answers)


def probed(root, files, **env):
    """Runs the real probe in a local shell, on a host made of these files. Its PATH is /bin."""
    (root / "bin").mkdir(parents=True, exist_ok=True)
    for program in ("id", "sleep", "grep"):
        (root / "bin" / program).symlink_to(shutil.which(program))
    bridge = {"sys/bus/pci/devices/0000:00:00.0/class": "0x060000\n", "bin/ip": "#!/bin/sh\n"}
    for name, text in (bridge | files).items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            (root / name).chmod(0o755)
    env |= {"PATH": root / "bin", "HOME": root, "PULUMI_FLEET_SYSROOT": root, "PULUMI_FLEET_HOST_DIR": root}
    script = probe_script([], {}, PATIENCE)
    output = subprocess.run(["/bin/sh"], input=script.text, env=env, capture_output=True).stdout
    return read_probe(parse_answer(script.mark, output), "a")
