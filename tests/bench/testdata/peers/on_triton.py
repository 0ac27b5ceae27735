"""Triton's own binary with its Python backend: a model for each step, and an ensemble if there are several."""

import shutil
import sys
from pathlib import Path

import plan
import triton_server

MODEL = """
import numpy as np
import triton_python_backend_utils as triton
import work

class TritonPythonModel:
    def initialize(self, arguments):
        self.step = work.load({step!r}, {threads})

    def execute(self, requests):
        rows = self.step(np.concatenate([triton.get_input_tensor_by_name(r, "x").as_numpy() for r in requests]))
        return [triton.InferenceResponse([triton.Tensor("y", rows[i : i + 1])]) for i in range(len(requests))]
"""


def write_model(name, config, code=None):
    text = plan.STEPS == ["embed"]
    x, y = ("TYPE_STRING dims: 1", "TYPE_FP32 dims: 384") if text else (f"TYPE_FP32 dims: {plan.WIDTH}",) * 2
    folder = Path("models", name)
    (folder / "1").mkdir(parents=True)
    signature = f'input {{ name: "x" data_type: {x} }} output {{ name: "y" data_type: {y} }}'
    (folder / "config.pbtxt").write_text(f"max_batch_size: {plan.BATCH} {signature} {config}")
    if code:
        (folder / "1" / "model.py").write_text(code)
        shutil.copy(Path(__file__).with_name("work.py"), folder / "1")


def write_models():
    config = f'backend: "python" instance_group {{ kind: KIND_CPU count: {plan.WORKERS} }}'
    if plan.BATCH > 1:
        config += f" dynamic_batching {{ max_queue_delay_microseconds: {1000 * plan.WAIT_MS} }}"
    for step in plan.STEPS:
        write_model(step if len(plan.STEPS) > 1 else "model", config, MODEL.format(step=step, threads=plan.THREADS))
    if len(plan.STEPS) > 1:
        tensors = ["x", *plan.STEPS[:-1], "y"]
        steps = " ".join(
            f'step {{ model_name: "{step}" model_version: -1 input_map {{ key: "x" value: "{tensors[i]}" }}'
            f' output_map {{ key: "y" value: "{tensors[i + 1]}" }} }}'
            for i, step in enumerate(plan.STEPS)
        )
        write_model("model", f'platform: "ensemble" ensemble_scheduling {{ {steps} }}')


write_models()
if "--write-only" not in sys.argv:
    flags = f"--http-address={plan.ADDRESS} --http-port={plan.PORT} --allow-grpc=false --allow-metrics=false"
    triton_server.become(f"{flags} --log-info=false --model-repository=models --disable-auto-complete-config".split())
