"""The faults that the emulator makes on request."""

import math
import random
from dataclasses import dataclass

# What ModemManager sends to a new port, and a board's boot loader to its host.
_CHATTER = (b"AT\r", b"AT+GCAP\r", b"\r\nboot: ok\r\n", b"\x00" * 16)


@dataclass(frozen=True)
class Faults:
    baud: int = 0  # 0 is unpaced
    flip: float = 0.0  # the share of frames with a flipped bit
    drop: float = 0.0  # with lost bytes
    junk: float = 0.0  # with junk ahead of them
    stall_every: int = 0  # in hits; 0 is never
    unplug_every: int = 0
    restart_every: int = 0
    detach_after: int | None = None
    outage_s: float = 2.0  # how long a stall or an unplugging lasts
    seed: int = 0

    def next_after(self, played: int) -> float:
        """The count of hits at which the next fault comes."""
        periods = (self.stall_every, self.unplug_every, self.restart_every)
        counts = [(played // period + 1) * period for period in periods if period]
        if self.detach_after is not None and self.detach_after > played:
            counts.append(self.detach_after)
        return min(counts, default=math.inf)

    def spoil(self, frame: bytes, rng: random.Random) -> bytes:
        if self.flip and rng.random() < self.flip:
            at = rng.randrange(len(frame))
            frame = frame[:at] + bytes([frame[at] ^ 1 << rng.randrange(8)]) + frame[at + 1 :]
        if self.drop and rng.random() < self.drop:
            at = rng.randrange(len(frame))
            frame = frame[:at] + frame[at + rng.choice((1, 1, 2, 64, 512)) :]
        if self.junk and rng.random() < self.junk:
            frame = rng.choice((rng.choice(_CHATTER), rng.randbytes(rng.randint(1, 200)))) + frame
        return frame
