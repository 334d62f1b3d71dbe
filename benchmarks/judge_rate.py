"""How much of a provider's rate limit the judge pool uses, against a loopback server with a fixed latency.

    python benchmarks/judge_rate.py [--provider anthropic]

The real SDK, the Ray actor and the store all take part. The server turns down any request that would put more
than the limit into the last 60 seconds. The exit status is 1 below 90% of the permitted rate, or above it.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from familiar.harness.cluster import Resources, connect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.judge_server import Call, Error, JudgeServer, Say, sensibly
from support.judging import city_items, judge_items, right_verdicts, stored_verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--provider", choices=["openai", "anthropic"], default="openai")
    parser.add_argument("--answers", type=int, default=4800)
    parser.add_argument("--per-minute", type=int, default=3000)
    parser.add_argument("--latency", type=float, default=1.0, help="seconds")
    options = parser.parse_args()
    last_minute: deque[float] = deque()

    def enforce(call: Call) -> Say | Error:
        while last_minute and call.time - last_minute[0] >= 60:
            last_minute.popleft()
        if len(last_minute) >= options.per_minute:
            return Error(429, headers={"retry-after": "1"})
        last_minute.append(call.time)
        return sensibly(call)

    with (
        connect(Resources(address=None, gpus=0)),
        JudgeServer(enforce, options.latency) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        items = city_items(server.judge(options.provider, requests_per_minute=options.per_minute), options.answers)
        submitted = time.monotonic()
        planner = judge_items(folder, items)
        stored = time.monotonic()
        right = stored_verdicts(planner, items) == right_verdicts(len(items))

    seconds = stored - server.calls[0].time
    used, busiest = len(items) / seconds * 60 / options.per_minute, server.most_in_window(60)
    print(f"{len(items):,} answers, {len(server.calls):,} requests, every verdict as sent: {right}")
    print(f"first request to last stored verdict: {seconds:.1f} s, {used:.1%} of {options.per_minute:,} a minute")
    print(f"starting the actor, before that: {server.calls[0].time - submitted:.1f} s")
    print(f"busiest 60 s: {busiest:,} requests; most at once: {server.most_under_way}")
    return int(not right or used < 0.9 or busiest > options.per_minute)


if __name__ == "__main__":
    sys.exit(main())
