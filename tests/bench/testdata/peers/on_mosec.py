"""mosec, with a stage for each step."""

import sys

import mosec
import plan
import work


class Stage(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.index = int(type(self).__name__[-1])
        self.name = plan.STEPS[self.index]
        self.step = work.load(self.name, plan.THREADS)

    def forward(self, data):
        items = data if plan.BATCH > 1 else [data]
        rows = self.step(work.as_rows(self.name, [item["x"][0] for item in items] if self.index == 0 else items))
        # Lists pickle faster than small arrays do.
        results = [[row] for row in rows.tolist()] if self.index == len(plan.STEPS) - 1 else rows.tolist()
        return results if plan.BATCH > 1 else results[0]


class Stage0(Stage): ...


class Stage1(Stage): ...


class Stage2(Stage): ...


if __name__ == "__main__":
    sys.argv[1:] = f"--address {plan.ADDRESS} --port {plan.PORT} --timeout 60000 --log-level error".split()
    server = mosec.Server()
    for stage in [Stage0, Stage1, Stage2][: len(plan.STEPS)]:
        server.append_worker(stage, num=plan.WORKERS, max_batch_size=plan.BATCH, max_wait_time=plan.WAIT_MS)
    server.run()
