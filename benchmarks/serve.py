"""Times the training steps that `sides.py` asks for over a socket."""

import importlib
import os
import socket
import sys
import time

module = importlib.import_module(sys.argv[2])
if sys.argv[3:]:
    module.own_checker()
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link, link.makefile("rw") as requests:
    steps = {}
    print(os.getpid(), file=requests, flush=True)
    for request in requests:
        seconds, *case = request.strip().split(";")
        start, count = time.perf_counter(), 0
        steps = steps if str(case) in steps else {str(case): module.make(*case)}
        step = steps[str(case)]
        while not count or time.perf_counter() - start < float(seconds):
            step()
            count += 1
        print((time.perf_counter() - start) / count, file=requests, flush=True)
