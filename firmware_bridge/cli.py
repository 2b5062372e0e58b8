"""edge-emulate"""

import argparse
import signal
import sys
from dataclasses import fields
from pathlib import Path

from firmware_bridge.errors import UserError, run_command
from firmware_bridge.options import number


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return run_command("edge-emulate", lambda: _emulate(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edge-emulate", description="Replay hit files as a serial front end, on a pseudo-terminal."
    )
    count, share = number(int, 0), number(float, 0, 1)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="hit files, played in this order")
    add("--link", required=True, type=Path, metavar="PATH", help="the symlink to make: the node's --port")
    add("--protocol", choices=("native", "spotwave"), default="native")
    add(
        "--rate",
        type=number(float, 0),
        default=10,
        metavar="HITS_PER_S",
        help="default 10; 0 is as fast as the reader takes them",
    )
    add("--repeat", type=count, default=1, metavar="N", help="play the files N times; 0 is for ever")
    add("--channel", type=number(int, 1), metavar="N", help="spotwave: the channel to play, from 1")
    add("--pulser", action="store_true", help="native: have a pulser, as a spotWave always has")
    add(
        "--clock-speed",
        type=number(float, 1e-3, 1e6),
        metavar="X",
        help="native: run the device's clock X times as fast, to try slow rules",
    )
    add = parser.add_argument_group("faults").add_argument
    add("--baud", type=count, help="send no faster than a serial line would")
    add("--flip", type=share, metavar="SHARE", help="flip a bit in this share of the frames, such as 0.01")
    add("--drop", type=share, metavar="SHARE", help="lose bytes from this share")
    add("--junk", type=share, metavar="SHARE", help="send junk ahead of this share")
    add("--stall-every", type=count, metavar="HITS", help="fall silent, then send the backlog")
    add("--unplug-every", type=count, metavar="HITS", help="remove the port, then make a new one")
    add("--restart-every", type=count, metavar="HITS", help="restart the device, its counters and its clock")
    add("--detach-after", type=count, metavar="HITS", help="let the sensor come off the structure")
    add("--outage-s", type=number(float, 0, 1e6), metavar="S", help="of a stall or an unplugging; default 2")
    add("--seed", type=int, metavar="N", help="picks the frames to spoil")
    return parser


def _emulate(options: argparse.Namespace) -> None:
    if sys.platform == "win32":
        raise UserError("Windows has no pseudo-terminals; run this under WSL")
    from firmware_bridge.emulator import Device, Emulator
    from firmware_bridge.faults import Faults
    from firmware_bridge.hit_file import load_hits
    from firmware_bridge.native.device import NativeDevice
    from firmware_bridge.replay import Replay
    from firmware_bridge.spotwave.device import SpotWaveDevice
    from firmware_bridge.spotwave.signals import one_channel

    files = [load_hits(path) for path in options.files]
    device: Device
    if options.protocol == "native":
        if options.channel:
            raise UserError("--channel is for --protocol spotwave; the native protocol sends every channel")
        replay = Replay(files, options.rate, options.repeat)
        device = NativeDevice(replay, options.pulser, options.clock_speed or 1)
    else:
        if options.clock_speed:
            raise UserError("--clock-speed is for --protocol native")
        replay = Replay(one_channel(files, options.channel), options.rate, options.repeat)
        device = SpotWaveDevice(replay)
    given = {field.name: getattr(options, field.name) for field in fields(Faults)}
    faults = Faults(**{name: value for name, value in given.items() if value is not None})
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    Emulator(device, replay, options.link, faults, _say).run()


def _say(message: str) -> None:
    print(f"edge-emulate: {message}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
