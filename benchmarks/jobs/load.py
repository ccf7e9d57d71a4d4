"""Load on the benchmark's own server: each connection sends a request when its last is answered."""

import asyncio
import json
import re
import statistics
import sys
import time

SECONDS = 6
port, connections, route, *body = sys.argv[1:]
content = "".join(body)
request = (
    f"{'POST' if body else 'GET'} {route} HTTP/1.1\r\nHost: localhost\r\n"
    f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}"
).encode()


async def client(seconds):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
    waits, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        waits.append(1000 * (time.perf_counter() - start))
    writer.close()
    return waits


async def main():
    await client(0.5)
    waits = [
        wait
        for client_waits in await asyncio.gather(*map(client, [SECONDS] * int(connections)))
        for wait in client_waits
    ]
    cuts = statistics.quantiles(waits, n=100)
    print(json.dumps({"rate": len(waits) / SECONDS, "p50": cuts[49], "p99": cuts[98]}))


asyncio.run(main())
