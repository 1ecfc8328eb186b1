"""One long-lived Bochs process, driven through its debugger. It has no BIOS and no operating system."""

import os
import select
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jitdnn-bochs", "root")
PROGRAM = ROOT / "usr/bin/bochs-bin"  # .ci/install-bochs puts it there
MEMORY = 256 << 20

_LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
_LONGEST_LOAD = 4096  # loadmem puts every further 4 KiB of a file at the same address
_PATIENCE = 300  # seconds of silence before a kernel is taken to loop for ever
_CONFIGURATION = f"""
memory: guest={MEMORY >> 20}, host={MEMORY >> 20}, block_size=1024
cpu: model=sapphire_rapids, add_features=amx_fp16, count=1, ips=1000000000, reset_on_triple_fault=0
romimage: file=rom
vgaromimage: file="{ROOT}/usr/share/vgabios/vgabios.bin"
display_library: term
plugin_ctrl: speaker=0, serial=0, parallel=0, gameport=0
sound: driver=dummy
magic_break: enabled=1
clock: sync=none
log: log
panic: action=fatal
info: action=ignore
"""


class Bochs:
    """The guest runs only inside `resume`. Addresses are the guest's linear ones."""

    def __init__(self, rom):
        self._temporary = tempfile.TemporaryDirectory(prefix="jitdnn-bochs-")
        self._folder = Path(self._temporary.name)
        (self._folder / "rom").write_bytes(rom)
        (self._folder / "bochsrc").write_text(_CONFIGURATION)
        os.mkfifo(self._folder / "reply")
        self._reply = os.open(self._folder / "reply", os.O_RDWR)  # with a writer, it never reads as ended
        self._loads = 0
        loader = [_LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", _LIBRARIES]
        with open(self._folder / "output", "wb") as output:
            self._process = subprocess.Popen(
                [*loader, PROGRAM, "-q", "-f", "bochsrc", "-debugger", "-rc", "/dev/stdin"],
                cwd=self._folder,
                env={"LTDL_LIBRARY_PATH": str(_LIBRARIES / "bochs/plugins"), "TERM": "dumb"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )

    def _send(self, command):
        self._process.stdin.write(f"{command}\n".encode())

    def write(self, address, content):
        for offset in range(0, len(content), _LONGEST_LOAD):
            self._loads += 1  # commands queue up until the next read, so each needs a file of its own
            piece = content[offset : offset + _LONGEST_LOAD]
            file = os.open(f"{self._folder}/load{self._loads}", os.O_WRONLY | os.O_CREAT)
            os.ftruncate(file, os.write(file, piece))  # O_TRUNC would make ext4 flush it on closing
            os.close(file)
            self._send(f'loadmem "load{self._loads}" {address + offset:#x}')

    def resume(self):
        """Runs to the next magic breakpoint."""
        self._send("continue")

    def read(self, address, size):
        self._send(f'writemem "reply" {address:#x} {size}')
        content, silence = bytearray(), 0
        while len(content) < size:
            if select.select([self._reply], [], [], 1)[0]:
                content += os.read(self._reply, size - len(content))
            elif (silence := silence + 1) > _PATIENCE or self._process.poll() is not None:
                logs = (path.read_text(errors="replace")[-1500:] for path in self._logs())
                raise RuntimeError("\n".join(["Bochs does not answer", *logs]))
        self._loads = 0
        return content

    def _logs(self):
        return [path for name in ("output", "log") if (path := self._folder / name).exists()]

    def close(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
        os.close(self._reply)
        self._temporary.cleanup()
