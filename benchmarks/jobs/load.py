"""Load on the benchmark's own server: each connection sends a request when its last is answered.

The kinds of request take short turns, so that whatever else the machine does falls on them alike. Any reply
but 200 ends the job.
"""

import asyncio
import json
import os
import re
import statistics
import sys
import tempfile
import time

TURNS = 8
SECONDS = 0.5
BATCH = 500
CONTEXT = {f"x{index}": 0.1 * index for index in range(10)}
port, connections = map(int, sys.argv[1:])


def request(line, body=None):
    content = "" if body is None else json.dumps(body)
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return f"{line} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode()


REQUESTS = {
    "health": request("GET /health"),
    "decide": request("POST /decide", {"context": CONTEXT}),
    "batch": request("POST /decide", {"contexts": [CONTEXT] * BATCH}),
}


async def client(streams, message):
    reader, writer = streams
    waits, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        waits.append(1000 * (time.perf_counter() - start))
    return waits


def flush_milliseconds():
    """Time a flush to the journal's disk, which every batch of decisions waits for."""
    with tempfile.TemporaryFile(dir=".", buffering=0) as scratch:
        start = time.perf_counter()
        for _ in range(100):
            os.pwrite(scratch.fileno(), bytes(4096), 0)
            os.fsync(scratch.fileno())
    return 10 * (time.perf_counter() - start)


async def main():
    streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(connections)]
    await client(streams[0], REQUESTS["decide"])
    waits = {kind: [] for kind in REQUESTS}
    seconds = dict.fromkeys(REQUESTS, 0.0)
    for _ in range(TURNS):
        for kind, message in REQUESTS.items():
            start = time.perf_counter()
            for client_waits in await asyncio.gather(*(client(pair, message) for pair in streams)):
                waits[kind] += client_waits
            seconds[kind] += time.perf_counter() - start
    rates = {kind: len(waits[kind]) / seconds[kind] for kind in REQUESTS}
    cuts = statistics.quantiles(waits["decide"], n=100)
    times = {"p50": cuts[49], "p99": cuts[98], "flush": flush_milliseconds()}
    print(json.dumps(rates | {"batch": BATCH * rates["batch"]} | times))


asyncio.run(main())
