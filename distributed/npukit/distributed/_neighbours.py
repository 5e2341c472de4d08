"""Finds the ranks on this host, and trades descriptors of shared memory with them.

The memory and the sockets have no name in any file system. So they do not count against /dev/shm, and nothing is left
of them however a process ends.
"""

import contextlib
import os
import secrets
import socket
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from npukit.distributed import _C

Gather = Callable[[str, Any], list[Any]]  # Gives every rank's value under a topic.
Descriptors = tuple[int, list[int]]  # A rank's inbox, and what becomes readable when it is gone.


def host_identity() -> str:
    """Equal for processes that can reach one another's sockets."""
    try:
        boot, network = Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/net")
    except OSError:
        return secrets.token_hex()
    return f"{boot} {network} {os.geteuid()}"


def _new_inbox(size: int, stack: contextlib.ExitStack) -> int | None:
    try:
        stack.callback(os.close, inbox := _C.memfd_create("npuccl"))
        os.posix_fallocate(inbox, 0, size)  # Now, since a page that is refused later is a bus error.
    except OSError as error:
        warnings.warn(
            f"npuccl uses Gloo, which is slower: it got no {size} bytes of shared memory ({error})", stacklevel=1
        )
        return None
    return inbox


def _credentials(link: socket.socket) -> tuple[int, int]:
    process, user, _ = struct.unpack("iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return process, user


def _trade(link: socket.socket, rank: int, inbox: int, stack: contextlib.ExitStack) -> tuple[int, Descriptors]:
    socket.send_fds(link, [struct.pack("i", rank)], [inbox])
    message, (theirs,), *_ = socket.recv_fds(link, 4, 1, socket.MSG_CMSG_CLOEXEC)
    stack.callback(os.close, theirs)
    watchers = [link.fileno()]
    with contextlib.suppress(OSError):  # The socket alone stays open in a child that the rank has forked.
        watchers.append(_C.pidfd_open(_credentials(link)[0]))
        stack.callback(os.close, watchers[-1])
    return struct.unpack("i", message)[0], (theirs, watchers)


def meet(rank: int, gather: Gather, timeout: float, stack: contextlib.ExitStack) -> dict[int, Descriptors]:
    """By rank, this one's too. Empty if any of them lacks the memory. `stack` closes the descriptors."""
    hosts = gather("hosts", host_identity())
    local = [peer for peer, host in enumerate(hosts) if host == hosts[rank]]
    inbox = _new_inbox(_C.inbox_size(len(local)), stack)

    def new_socket() -> socket.socket:
        link = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        link.settimeout(timeout)
        return link

    (listener := new_socket()).bind(address := f"\0npuccl-{secrets.token_hex(16)}")
    listener.listen(len(local))
    addresses = gather("addresses", None if inbox is None else address)
    if inbox is None or not all(addresses[peer] for peer in local):
        return {}

    neighbours: dict[int, Descriptors] = {rank: (inbox, [])}
    for peer in local[: local.index(rank)]:
        (link := new_socket()).connect(addresses[peer])
        neighbours.update([_trade(link, rank, inbox, stack)])
    while len(neighbours) < len(local):
        (link := stack.enter_context(listener.accept()[0])).settimeout(timeout)
        if _credentials(link)[1] == os.geteuid():  # Any user may connect to a socket without a file.
            neighbours.update([_trade(link, rank, inbox, stack)])
    return neighbours
