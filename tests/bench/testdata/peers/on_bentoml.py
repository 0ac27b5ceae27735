"""BentoML, with a service for each step. The first calls the others."""

import os
import sys
from pathlib import Path

import bentoml
import plan
import work

Rows = list[str] if plan.STEPS == ["embed"] else list[list[float]]
service = bentoml.service(
    workers=plan.WORKERS,
    traffic={"timeout": 120},
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
)
api = bentoml.api(batchable=True, max_batch_size=plan.BATCH) if plan.BATCH > 1 else bentoml.api


def service_for(name):
    class Step:
        def __init__(self):
            self.step = work.load(name, plan.THREADS)

        @api
        async def predict(self, x: Rows) -> list[list[float]]:
            return self.step(work.as_rows(name, x)).tolist()

    Step.__name__ = Step.__qualname__ = name
    return service(Step)


if len(plan.STEPS) == 1:
    entry = service_for(plan.STEPS[0])
else:
    Second, Third = map(service_for, plan.STEPS[1:])

    @service
    class First:
        second = bentoml.depends(Second)
        third = bentoml.depends(Third)

        def __init__(self):
            self.step = work.load(plan.STEPS[0])

        @api
        async def predict(self, x: Rows) -> list[list[float]]:
            rows = self.step(work.as_rows(plan.STEPS[0], x)).tolist()
            return await self.third.predict(await self.second.predict(rows))

    entry = First

if __name__ == "__main__":
    os.environ |= {"BENTOML_HOME": os.getcwd(), "BENTOML_DO_NOT_TRACK": "true"}
    flags = f"--host {plan.ADDRESS} --port {plan.PORT} --quiet --working-dir".split()
    program = Path(sys.executable).with_name("bentoml")
    os.execv(program, [program, "serve", "on_bentoml:entry", *flags, Path(__file__).parent])
