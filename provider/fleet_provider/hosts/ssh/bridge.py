"""Makes an asyncssh connection out of a ControlMaster, so that no caller needs to know who logged in.

The connection leads to a small server in this process, which hands each session and forward to the master.
"""

import asyncio
import os
import re
import secrets
import signal
import socket
import termios
import tty
from collections.abc import Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

import asyncssh
from asyncssh import SSHClientConnection, SSHServerChannel

from fleet_provider.hosts.ssh.control_master import Control, MasterRefused, has_master, open_control
from fleet_provider.hosts.ssh.relay import Relay, running

UNEXPLAINED = "it could not connect, or does not allow forwarding; OpenSSH's ControlMaster does not say which"
_MOST_HELD = 65536
_NO_EXIT_CODE = 255
_SIGNAL_SECONDS = 5


class Bridge(asyncssh.SSHServer):
    def __init__(self, path: str) -> None:
        self.path = path
        self.master_pid = 0
        self._stack = AsyncExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self._signals: set[asyncio.Task[None]] = set()

    async def open(self) -> SSHClientConnection:
        control = await self._stack.enter_async_context(open_control(self.path))
        self.master_pid = await control.pid()
        near, far = socket.socketpair()
        key = asyncssh.generate_private_key("ssh-ed25519")
        plain: dict[str, Any] = {"config": None, "gss_host": None, "x509_trusted_certs": None}
        plain |= {"encryption_algs": ["aes256-gcm@openssh.com"], "agent_forwarding": False}
        server, client = await asyncio.gather(
            asyncssh.run_server(
                far,
                server_factory=lambda: self,
                server_host_keys=[key],
                encoding=None,
                line_editor=False,
                **plain,
            ),
            # Both ends of the socket pair are ours, so there is nothing to verify.
            asyncssh.connect(
                "bridge",
                sock=near,
                username="bridge",
                known_hosts=None,
                client_keys=None,
                agent_path=None,
                **plain,
            ),
        )
        self._stack.callback(server.abort)

        async def end_with_master() -> None:
            await control.wait_closed()
            server.abort()

        self.start(end_with_master())
        return client

    async def close(self) -> None:
        if self._signals:
            await asyncio.wait(self._signals, timeout=_SIGNAL_SECONDS)
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stack.aclose()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def send_signal(self, name: str, group: int) -> None:
        """Signals a command from a second session, since a master passes on no signal."""

        async def send() -> None:
            with suppress(OSError), open(os.devnull, "r+b") as null:  # noqa: PTH123, ASYNC230
                async with open_control(self.path) as control:
                    command = f"sh -c 'kill -s {name} -- -{group}'".encode()
                    await control.start_session(command, None, False, [null.fileno()] * 3)
                    await control.wait_closed()

        self._signals.add(self.start(send()))

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> "_Session":
        return _Session(self)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        forward = _Forward()
        forward.task = self.start(forward.serve(self.path, dest_host, dest_port))
        return forward.opened


class _Forward(Relay, asyncssh.SSHTCPSession[bytes]):
    def __init__(self) -> None:
        super().__init__()
        self.opened: asyncio.Future[_Forward] = asyncio.get_running_loop().create_future()

    async def serve(self, path: str, host: str, port: int) -> None:
        reason = "the ControlMaster has ended"
        try:
            with ExitStack() as files:
                near, far = map(files.enter_context, socket.socketpair())
                near.setblocking(False)
                async with open_control(path) as control:
                    await control.start_forward(host, port, far.fileno())
                    far.close()
                    self.opened.set_result(self)
                    async with running(self.copy_in(near.fileno())):
                        await self.copy_out(near.fileno())
                        self.channel.write_eof()
                        await control.wait_closed()
                    self.channel.close()
        except OSError as error:
            reason = UNEXPLAINED if isinstance(error, MasterRefused) else error.strerror or reason
        finally:
            if not self.opened.done():
                self.opened.set_exception(asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, reason))


class _Session(Relay, asyncssh.SSHServerSession[bytes]):
    channel: SSHServerChannel[bytes]

    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self._bridge = bridge
        self._terminal: int | None = None
        self._group: int | None = None

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return True

    def session_started(self) -> None:
        super().session_started()
        self.task = self._bridge.start(self._serve())

    def signal_received(self, signal: str) -> None:
        if self._group:
            self._bridge.send_signal(signal, self._group)

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._terminal is not None:
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(self._terminal, (height, width))
                os.kill(self._bridge.master_pid, signal.SIGWINCH)

    async def _serve(self) -> None:
        try:
            async with open_control(self._bridge.path) as control:
                code = await self._run(control)
            if code is None:
                # Either a signal ended the command or the master has gone, and then this raises.
                async with open_control(self._bridge.path) as control:
                    await control.pid()
        except MasterRefused as error:
            self.channel.write_stderr(f"The ControlMaster opened no session: {error}.\n".encode())
            code = None
        except OSError:
            if has_master(self._bridge.path):
                self.channel.close()
            else:
                self.channel.get_connection().abort()
            return
        self.channel.exit(_NO_EXIT_CODE if code is None else code)

    async def _run(self, control: Control) -> int | None:
        terminal, subsystem = self.channel.get_terminal_type(), self.channel.get_subsystem()
        command, mark = subsystem or self.channel.get_command() or "", b""
        if command and not subsystem and terminal is None:
            # The login shell leads the command's process group, which `signal_received` needs to know.
            mark = secrets.token_hex(6).encode()
            command = f"sh -c 'echo {mark.decode()} $PPID >&2'; {command}"
        with ExitStack() as ours, ExitStack() as theirs:
            pairs = []
            for is_terminal in (terminal is not None, False, False):
                near, far = os.openpty() if is_terminal else (end.detach() for end in socket.socketpair())
                ours.callback(os.close, near)
                theirs.callback(os.close, far)
                os.set_blocking(near, False)
                pairs.append((near, far))
            (stdin, far_in), (stdout, _), (stderr, _) = pairs
            if terminal is not None:
                width, height, _, _ = self.channel.get_terminal_size()
                termios.tcsetwinsize(stdin, (height, width))
            await control.start_session(
                command.encode(), terminal, bool(subsystem), [far for _, far in pairs]
            )
            if terminal is not None:
                # The master has copied the terminal's modes to the host, which edits lines from now on.
                tty.setraw(far_in)
                self._terminal = stdin
            theirs.close()
            copies = self.copy_in(stdin), self.copy_out(stdout), self._copy_stderr(stderr, mark)
            async with running(*copies) as (_, *output):
                try:
                    code = await control.wait_closed()
                    await asyncio.gather(*output)
                finally:
                    self._terminal = None
            return code

    async def _copy_stderr(self, file: int, mark: bytes) -> None:
        """Takes out the line with `mark`, and notes its number."""
        held = b""
        while mark and len(held) < _MOST_HELD and (data := await self.read(file)):
            held += data
            if found := re.search(mark + rb" ([0-9]+)\n", held):
                self._group, held = int(found[1]), held.replace(found[0], b"")
                break
        if held:
            self.channel.write_stderr(held)
        await self.copy_out(file, asyncssh.EXTENDED_DATA_STDERR)
