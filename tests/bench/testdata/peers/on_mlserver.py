"""MLServer. The variant runs the model in the server's own process."""

import json
import os
import sys
from pathlib import Path

import mlserver
import plan
import work
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

(STEP,) = plan.STEPS


class Model(mlserver.MLModel):
    async def load(self):
        self.step = work.load(STEP, plan.THREADS)
        return True

    async def predict(self, payload):
        x = payload.inputs[0]
        rows = x.data.root if STEP == "embed" else NumpyCodec.decode_input(x)
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", self.step(rows))])


if __name__ == "__main__":
    settings = {"host": plan.ADDRESS, "http_port": plan.PORT, "grpc_port": 0, "metrics_endpoint": None}
    settings |= {"debug": False, "gzip_enabled": False, "parallel_workers": 0 if plan.VARIANT else plan.WORKERS}
    model = {"name": "model", "implementation": "on_mlserver.Model"}
    if STEP == "table":
        model["implementation"] = "mlserver_sklearn.SKLearnModel"
        model["parameters"] = {"uri": os.environ["BENCH_TABLE"], "content_type": "pd"}
    if plan.BATCH > 1:
        model |= {"max_batch_size": plan.BATCH, "max_batch_time": plan.WAIT_MS / 1000}
    Path("settings.json").write_text(json.dumps(settings))
    Path("model-settings.json").write_text(json.dumps(model))
    program = Path(sys.executable).with_name("mlserver")
    os.execv(program, [program, "start", "."])
