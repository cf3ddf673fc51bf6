"""Runs under a debugger, and times the training steps that `measure.py` asks for over a socket."""

import importlib
import socket
import sys
import time

makers = importlib.import_module(f"{sys.argv[2]}_steps").MAKERS
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link, link.makefile("rw") as requests:
    steps = {}
    for request in requests:
        name, width, seconds = request.strip().split(";")
        start, count = time.perf_counter(), 0
        step = steps.get((name, width)) or steps.setdefault((name, width), makers[name](int(width)))
        while not count or time.perf_counter() - start < float(seconds):
            step()
            count += 1
        print((time.perf_counter() - start) / count, file=requests, flush=True)
