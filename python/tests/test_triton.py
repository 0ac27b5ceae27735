import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from jetinfer import errors, testing

CONFIG = """
    backend: "python"
    input { name: "text" data_type: TYPE_STRING dims: 1 }
    output { name: "score" data_type: TYPE_FP32 dims: 1 }
    parameters { key: "scale" value { string_value: "2" } }
"""
MODEL = """
    import json
    import triton_python_backend_utils as pb
    from naming import CALLEE

    class TritonPythonModel:
        def initialize(self, args):
            self.scale = int(json.loads(args["model_config"])["parameters"]["scale"]["string_value"])

        def execute(self, requests):
            text = pb.get_input_tensor_by_name(requests[0], "text")
            if text.as_numpy()[0] == b"gone":
                return [pb.InferenceResponse(error=pb.TritonError("no such text", pb.TritonError.NOT_FOUND))]
            answer = pb.InferenceRequest(model_name=CALLEE, inputs=[text], requested_output_names=["length"]).exec()
            length = pb.get_output_tensor_by_name(answer, "length").as_numpy()
            return [pb.InferenceResponse([pb.Tensor("score", self.scale / length)])]
"""


def test_a_triton_model_runs_with_stand_ins(tmp_path: Path) -> None:
    files = {"config.pbtxt": CONFIG, "1/model.py": MODEL, "1/naming.py": "CALLEE = 'measure'"}
    (tmp_path / "scorer" / "1").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "scorer" / name).write_text(textwrap.dedent(text))

    def measure(text: Any) -> dict[str, Any]:
        return {"length": np.array([len(text[0])], np.float32)}

    with testing.load_triton(tmp_path / "scorer", models={"measure": measure}) as model:
        assert model.predict(text=["über"])["score"].tolist() == [pytest.approx(0.4)]
        with pytest.raises(errors.ItemNotFound, match="no such text"):
            model.predict(text=["gone"])
        model.instance.scale = None
        with pytest.raises(TypeError):
            model.predict(text=["a"])
