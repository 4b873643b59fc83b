"""Kill runs at random moments, 50 times, and compare their ends with an unbroken run's."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import kinds
import torch

import geodiff as gd

torch.set_num_threads(1)
random.seed(0)
kills = torn = 0
for number, kind in enumerate(["region", "regulariser", "sphere"] * 50):
    started, folder = time.perf_counter(), Path(sys.argv[1], str(number))
    unbroken = kinds.fit(kind, 60)[0]
    length = time.perf_counter() - started
    while True:
        ready, tell = os.pipe()
        if not (child := os.fork()):
            model, data, _ = kinds.KINDS[kind]()
            os.write(tell, b".")
            checkpoint = gd.Checkpoint(folder, every=0)
            gd.fit(model, data, steps=60, checkpoint=checkpoint, **kinds.OPTIONS)
            os._exit(0)
        os.read(ready, 1)
        time.sleep(random.uniform(0, length))
        deadline = time.perf_counter() + length * (random.random() < 0.3)
        while time.perf_counter() < deadline and not any(folder.glob(".*partial*")):
            pass
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        if status == 0:
            break
        assert os.WIFSIGNALED(status), "a resumed run failed"
        kills, torn = kills + 1, torn + any(folder.glob(".*partial*"))
    assert kinds.same_weights(unbroken, gd.load(folder / "checkpoint.safetensors")), kind
    if kills >= 50 and number >= 2:
        break
print(kills, torn)
