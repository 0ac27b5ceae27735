"""Runs one round of no-op tasks through Celery, and prints tasks per second from submit to result."""

import argparse
import multiprocessing
import os
import sys
import time

from celery import Celery

PATIENCE = 300  # seconds
WARM_UP_TASKS = 50

app = Celery("bench")


@app.task(name="noop")
def noop(inputs):
    return {"y": inputs["x"]}


def work(index, options):
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output carries only the result
    app.Worker(
        hostname=f"worker{index}@localhost",
        pool_cls=options.pool,
        concurrency=options.concurrency,
        prefetch_multiplier=options.prefetch,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        loglevel="ERROR",
        quiet=True,
    ).start()


def submit_and_collect(numbers):
    rows = [[[n, 0.5, -2, 3.25]] for n in numbers]
    with app.producer_or_acquire() as producer:
        results = [noop.apply_async(({"x": x},), producer=producer) for x in rows]
    for x, result in zip(rows, results, strict=True):
        if (answer := result.get(timeout=PATIENCE)) != {"y": x}:
            raise AssertionError(f"{x} was answered with {answer}")


def measure(context, options):
    with context.Pool(options.submitters) as submitters:
        submitters.map(submit_and_collect, [range(WARM_UP_TASKS)] * options.submitters, chunksize=1)
        shares = [range(i, options.tasks, options.submitters) for i in range(options.submitters)]
        start = time.perf_counter()
        submitters.map(submit_and_collect, shares, chunksize=1)
        return options.tasks / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redis", required=True)
    parser.add_argument("--pool", required=True)
    for name in ("workers", "concurrency", "prefetch", "submitters", "tasks"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()

    # These would override the settings below, and might name a broker that is in real use.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app.conf.update(
        broker_url=options.redis,
        result_backend=options.redis,
        task_acks_late=True,
        worker_enable_remote_control=False,
    )
    app.backend.client.flushdb()
    app.backend.client.connection_pool.disconnect()

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=work, args=(i, options)) for i in range(options.workers)]
    for worker in workers:
        worker.start()
    try:
        print(measure(context, options))
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


if __name__ == "__main__":
    main()
