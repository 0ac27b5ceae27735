concurrency: 16
# Results expire at once, unless a batch keeps them, and a batch has far more lines than the queue has room for.
tasks: {keep: 1s, max_queued: 128}
