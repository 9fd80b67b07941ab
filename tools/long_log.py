"""Writes a long log to standard output, to time `forebay replay` with.

A thousand blocks of 256 B to 4 MiB stay live while random ones are replaced. No pointer is used twice, which
costs the reader the most memory.
"""

import argparse
import io
import itertools
import pickle
import random
import sys
from collections.abc import Iterable, Iterator

LIVE_BLOCKS = 1000
NAMES = 100

Event = tuple[bool, int, int, int]
"""Whether it allocates, the pointer, the size, and the number of the block's name."""
Stack = list[dict[str, object]]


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


def write_old_umpire(log: Iterable[Event]) -> None:
    start = '{ "kind":"replay", "uid":40919, "timestamp":1656026907658189775, "event": '
    for allocates, pointer, size, _ in log:
        name = "allocate" if allocates else "deallocate"
        call = f'{start}"{name}", "payload": {{ "allocator_ref": "0x10210640", '
        place = f'"memory_ptr": "{pointer:#x}" }} }}\n'
        request = f'{call}"size": {size} }}'
        sys.stdout.write(f'{request} }}\n{request}, "result": {{ {place}' if allocates else call + place)


def snapshot_start(stacks: list[Stack]) -> dict[str, object]:
    """A block for each stack from before the history, and one that the history begins with."""
    block = {"size": 512, "requested_size": 512, "state": "active_allocated"}
    blocks = [{"address": 512 * place, **block, "frames": stack} for place, stack in enumerate(stacks, 1)]
    segment = {"device": 0, "address": 0, "total_size": 2 << 20, "stream": 0, "blocks": blocks}
    entry = {"addr": 0, "size": 512, "stream": 0, "time_us": 0, "compile_context": "", "user_metadata": ""}
    history = [{"action": action, **entry} for action in ("alloc", "free_requested", "free_completed")]
    return {"segments": [segment], "device_traces": [history]}


def write_pytorch(log: Iterable[Event], depth: int) -> None:
    """Writes what `pickle.dump` would, which needs the whole history in memory.

    As in PyTorch's snapshots, a free is two entries, each event has a new list of frames that are shared, and
    each entry has a text of its own.
    """
    draw = random.Random(0)
    frames: Stack = [{"name": "forward", "filename": "job.py", "line": line} for line in range(1000)]
    stacks = [draw.sample(frames, depth) for _ in range(NAMES)]
    pickler = pickle.Pickler(file := io.BytesIO(), protocol=4)
    pickler.dump(snapshot_start(stacks))
    memo = pickler.memo.copy()
    texts = {value: place for place, value in memo.values() if isinstance(value, str)}

    def recall(place: int) -> bytes:
        return (
            pickle.BINGET + bytes([place])
            if place < 256
            else pickle.LONG_BINGET + place.to_bytes(4, "little")
        )

    def number(value: int) -> bytes:
        return pickle.dumps(value, protocol=2)[2:-1]

    text = {value: recall(place) for value, place in texts.items()}
    stack_items = [b"".join(recall(memo[id(frame)][0]) for frame in stack) for stack in stacks]
    rest = [text["stream"], number(0), text["time_us"], number(1798908154171229), text["compile_context"]]
    rest += [b"\x8c\x03N/A\x94", text["user_metadata"], text[""], text["frames"]]

    def entry(action: str, fields: bytes, stack: bytes) -> bytes:
        return b"}\x94(%b%b%b%bu" % (text["action"], text[action], fields, stack)

    def entries() -> Iterator[bytes]:
        remembered, ending = len(memo), b"".join(rest)
        for allocates, pointer, size, name in log:
            fields = text["addr"] + number(pointer) + text["size"] + number(size) + ending
            yield entry("alloc" if allocates else "free_requested", fields, b"]\x94(%be" % stack_items[name])
            remembered += 3
            if not allocates:
                yield entry("free_completed", fields, recall(remembered - 1))
                remembered += 2

    # The start is one frame, whose header is left out because its end moves.
    start, end = file.getvalue(), pickle.APPEND + pickle.SETITEMS + pickle.STOP
    sys.stdout.buffer.write(start[:2] + start[11:].removesuffix(end))
    history = entries()
    while batch := b"".join(itertools.islice(history, 1000)):
        sys.stdout.buffer.write(pickle.MARK + batch + pickle.APPENDS)
    sys.stdout.buffer.write(end)


def main() -> None:
    text_writers = {"csv": write_csv, "umpire": write_umpire, "old-umpire": write_old_umpire}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=[*text_writers, "pytorch"])
    parser.add_argument("events", type=int)
    parser.add_argument("--frames", type=int, default=20, help="in each of a snapshot's stacks, up to 100")
    arguments = parser.parse_args()
    if not 1 <= arguments.frames <= 100:
        parser.error("--frames must be from 1 to 100")
    if arguments.format == "pytorch":
        write_pytorch(events(arguments.events), arguments.frames)
    else:
        text_writers[arguments.format](events(arguments.events))


if __name__ == "__main__":
    main()
