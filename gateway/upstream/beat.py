"""Streams whose text is late anyway are read together, on a beat.

Most of a token's cost is that of waking up for it. A socket that rests collects several, which then cost little more.
"""

import asyncio

BEAT_SECONDS = 0.06


class Beat:
    def __init__(self) -> None:
        self._resting: list[asyncio.Transport] = []

    def rest(self, socket: asyncio.Transport) -> None:
        """Nothing is read from it until the next beat."""
        # Under TLS only decryption would rest, and what awaits it is lost if the peer closes meanwhile.
        if socket.is_closing() or socket.get_extra_info("sslcontext"):
            return
        if not self._resting:
            asyncio.get_running_loop().call_later(BEAT_SECONDS, self._wake_all)
        socket.pause_reading()
        self._resting.append(socket)

    def _wake_all(self) -> None:
        resting, self._resting = self._resting, []
        for socket in resting:
            if not socket.is_closing():
                socket.resume_reading()
