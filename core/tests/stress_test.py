"""Eight threads on four streams and two devices allocate, launch and free at random."""

import os
import queue
import random
import time
from concurrent.futures import ThreadPoolExecutor

import torch

import npukit  # noqa: F401

SIZES = (1, 17, 1000, 40_000, 300_000, 3_000_000)


def work(seed, streams, mail, deadline):
    """Each tensor that it holds has one value throughout, and an event after its last write. Gives the checks made."""
    chance, held, checks = random.Random(seed), [], 0
    while time.monotonic() < deadline:
        action, stream = chance.random(), chance.choice(streams)
        with torch.npu.stream(stream):
            if not held or (action < 0.25 and len(held) < 8):
                value = chance.randrange(100)
                held.append(
                    (
                        torch.full([chance.choice(SIZES)], value, dtype=torch.int32, device="npu"),
                        value,
                        stream.record_event(),
                    )
                )
                continue
            x, value, ready = held.pop(chance.randrange(len(held)))
            # A copy between devices reads on the source's current stream.
            reader = stream if x.device == stream.device else torch.npu.current_stream(x.device)
            reader.wait_event(ready)
            x.record_stream(reader)
            x = x.to(stream.device)
            if action < 0.6:
                held.append(((x * 3 + 1) % 101, (value * 3 + 1) % 101, stream.record_event()))
            elif action < 0.7:
                mail.put((x.flip(0), value, stream.record_event()))
                held.append(mail.get())
            elif action < 0.9:
                assert (x.amin().item(), x.sum().item()) == (value, value * len(x))
                checks += 1
            elif action < 0.905:
                torch.npu.empty_cache()
    return checks


def test_every_answer_is_right():
    streams, mail = [torch.npu.Stream(device) for device in (0, 0, 1, 1)], queue.SimpleQueue()
    mail.put((torch.ones(5, dtype=torch.int32, device="npu"), 1, torch.npu.current_stream().record_event()))
    deadline = time.monotonic() + float(os.environ["TEST_SECONDS"])
    with ThreadPoolExecutor(8) as pool:
        checks = list(pool.map(lambda seed: work(seed, streams, mail, deadline), range(8)))
    mail.get()
    print(f"{sum(checks)} checks")
    assert all(checks) and torch.npu.memory_allocated(0) == torch.npu.memory_allocated(1) == 0
