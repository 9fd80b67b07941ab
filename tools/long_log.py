"""Writes a long log to standard output, to time `forebay replay` with.

A thousand blocks of 256 B to 4 MiB stay live while random ones are replaced. No pointer is used twice, which
costs the reader the most memory.
"""

import argparse
import pickle
import random
import sys
from collections.abc import Iterable, Iterator

LIVE_BLOCKS = 1000
NAMES = 100

Event = tuple[bool, int, int, int]
"""Whether it allocates, the pointer, the size, and the number of the block's name."""


def events(count: int) -> Iterator[Event]:
    draw = random.Random(0)
    live: list[tuple[int, int, int]] = []
    for index in range(count):
        if len(live) == LIVE_BLOCKS:
            yield (False, *live.pop(draw.randrange(LIVE_BLOCKS)))
        else:
            live.append((0x7F0000000000 + (index << 8), int(2 ** draw.uniform(8, 22)), draw.randrange(NAMES)))
            yield (True, *live[-1])


def write_csv(log: Iterable[Event]) -> None:
    print("Thread,Time,Action,Pointer,Size,Stream,Name,Pool")
    sys.stdout.writelines(
        f"761,16:42:45.001135,{'allocate' if allocates else 'free'},{pointer:#x},{size},0x200961c0,"
        f"layer {name},cuda:0/default\n"
        for allocates, pointer, size, name in log
    )


def write_umpire(log: Iterable[Event]) -> None:
    for allocates, pointer, size, _ in log:
        call = f'"allocate","numeric_args":{{"size":{size}}}' if allocates else '"deallocate"'
        sys.stdout.write(
            f'{{"category":"operation","name":{call},"string_args":{{"allocator_ref":"0x10210640",'
            f'"pointer":"{pointer:#x}"}},"tags":{{"replay":"true"}},"timestamp":1656026907658189775}}\n'
        )


def write_pytorch(log: Iterable[Event]) -> None:
    frames = [{"filename": "job.py", "line": line, "name": "forward"} for line in range(NAMES + 10)]
    history = [
        {
            "action": "alloc" if allocates else "free_completed",
            "addr": pointer,
            "size": size,
            "stream": 0,
            "frames": frames[name : name + 10],
        }
        for allocates, pointer, size, name in log
    ]
    pickle.dump({"segments": [], "device_traces": [history]}, sys.stdout.buffer)


def main() -> None:
    writers = {"csv": write_csv, "umpire": write_umpire, "pytorch": write_pytorch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=writers)
    parser.add_argument("events", type=int)
    arguments = parser.parse_args()
    writers[arguments.format](events(arguments.events))


if __name__ == "__main__":
    main()
