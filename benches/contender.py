"""The official Python SDK as a contender: `contender.py real THREADS TURNS`."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from openai_codex import AsyncCodex, CodexConfig


async def converse(codex: AsyncCodex, number: int, turns: int) -> None:
    thread = await codex.thread_start()
    for turn in range(turns):
        prompt = f"{number}.{turn}"
        result = await thread.run(prompt)
        assert result.final_response == prompt


async def main(threads: int, turns: int) -> None:
    # The SDK waits for each turn on a thread of this pool, which would otherwise cap them.
    pool = ThreadPoolExecutor(max_workers=2 * threads)
    asyncio.get_running_loop().set_default_executor(pool)
    overrides = (
        f'openai_base_url="{os.environ["MODEL_URL"]}"',
        "analytics.enabled=false",
        "features.plugins=false",
    )
    config = CodexConfig(
        codex_bin=os.environ["CODEX_UNDER_TEST"], config_overrides=overrides
    )
    async with AsyncCodex(config) as codex:
        await codex.login_api_key(os.environ["CODEX_API_KEY"])
        await asyncio.gather(*(converse(codex, n, turns) for n in range(threads)))


asyncio.run(main(int(sys.argv[2]), int(sys.argv[3])))
