"""Why the harness has its own connection: processor time for a small request, by HTTP client.

pip install aiohttp aiosonic pycurl    # those that are missing are skipped
python -m benchmarks.load_clients
"""

import asyncio
import io
import time

import uvloop

from flowlane.loadtest.connection import Connection
from flowlane.loadtest.endpoint import Endpoint, Payload
from tests.loadtest.mock import mock_process

BODY = b'{"inputs": {"x": [[1, 1]]}}'
CONNECTIONS, SECONDS = 16, 1.0


async def repeatedly(post):
    end = time.monotonic() + SECONDS

    async def caller():
        count = 0
        while time.monotonic() < end:
            assert await post()
            count += 1
        return count

    return sum(await asyncio.gather(*(caller() for _ in range(CONNECTIONS))))


async def with_httpx(url):
    import httpx

    async with httpx.AsyncClient(trust_env=False, verify=False) as client:

        async def post():
            return (await client.post(url, content=BODY)).content

        return await repeatedly(post)


async def with_aiohttp(url):
    import aiohttp

    async with aiohttp.ClientSession() as client:

        async def post():
            async with client.post(url, data=BODY) as reply:
                return await reply.read()

        return await repeatedly(post)


async def with_aiosonic(url):
    import aiosonic

    client = aiosonic.HTTPClient()

    async def post():
        return await (await client.post(url, data=BODY)).content()

    return await repeatedly(post)


async def with_pycurl(url):
    import pycurl

    multi, count, end = pycurl.CurlMulti(), 0, time.monotonic() + SECONDS
    handles = [pycurl.Curl() for _ in range(CONNECTIONS)]
    for handle in handles:
        handle.setopt(pycurl.URL, url)
        handle.setopt(pycurl.PROXY, "")
        handle.setopt(pycurl.POSTFIELDS, BODY)
        handle.setopt(pycurl.WRITEDATA, io.BytesIO())
        multi.add_handle(handle)
    while time.monotonic() < end:
        multi.select(0.001)
        multi.perform()
        for handle in multi.info_read()[1]:
            count += 1
            multi.remove_handle(handle)
            multi.add_handle(handle)
    return count


async def with_ours(url):
    endpoint, count, end = Endpoint(url), 0, time.monotonic() + SECONDS
    request = endpoint.wire(Payload("", BODY))

    def done(connection, reply):
        nonlocal count
        count += reply.status == 200
        if time.monotonic() < end:
            connection.send(request)

    for _ in range(CONNECTIONS):
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(done), *endpoint.address[:2]
        )
        connection.send(request)
    await asyncio.sleep(SECONDS)
    return count


def main():
    with mock_process("instant") as url:
        for client in (with_httpx, with_aiohttp, with_aiosonic, with_pycurl, with_ours):
            name = client.__name__.removeprefix("with_")
            try:
                uvloop.run(client(url))
            except ImportError:
                print(f"{name:<10}not installed")
                continue
            start = time.process_time()
            count = uvloop.run(client(url))
            each = (time.process_time() - start) / count * 1e6
            print(f"{name:<10}{count / SECONDS:>8,.0f} requests/s{each:>8.1f} us of processor each")


if __name__ == "__main__":
    main()
