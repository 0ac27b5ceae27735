# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "numpy==2.4.6",
#     "onnx==1.24.0",
#     "onnxruntime==1.31.1",
#     "pillow==13.0.0",
#     "scikit-learn==1.9.1",
#     "skl2onnx==1.20.0",
#     "threadpoolctl==3.8.0",
# ]
# ///
"""Trains the three classifiers, and writes their ONNX files, the samples and held_out.json."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

HERE = Path(__file__).parent
SEED = 0
SIDE = 8
SAMPLE_SIDE = 128
TOLERANCE = 1e-5

Greys = NDArray[np.uint8]
Classifiers = dict[str, Any]


def features(greys: Greys) -> NDArray[np.float32]:
    """The values that the `pixels` model makes of 8-bit greys."""
    return greys.astype(np.float32) / np.float32(255)


def train(greys: Greys, digits: NDArray[np.int64]) -> Classifiers:
    classifiers = {
        "logistic": LogisticRegression(C=10, max_iter=2000),
        "mlp": MLPClassifier(hidden_layer_sizes=(64,), max_iter=1000, random_state=SEED),
        "forest": RandomForestClassifier(n_estimators=40, min_samples_leaf=2, random_state=SEED),
    }
    for classifier in classifiers.values():
        classifier.fit(features(greys), digits)
    # A threshold can fall on a grey level, where the last bit of a float32 would choose the branch.
    for estimator in classifiers["forest"].estimators_:
        thresholds = estimator.tree_.threshold
        splits = estimator.tree_.feature >= 0
        thresholds[splits] = (np.floor(thresholds[splits] * 255 + 0.01) + 0.5) / 255
    return classifiers


def export(name: str, classifier: Any) -> onnx.ModelProto:
    """Converts a classifier of 64 features to a model whose input `x` is a batch of images."""
    row = np.zeros((1, SIDE * SIDE), np.float32)
    model: onnx.ModelProto = to_onnx(classifier, row, name=name, options={"zipmap": False}, target_opset=17)
    graph = model.graph
    graph.node.insert(0, onnx.helper.make_node("Flatten", ["x"], [graph.input.pop().name]))
    graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, 1, SIDE, SIDE]))
    # The converter lists operator sets in an order that changes from run to run.
    opsets = {opset.domain: opset.version for opset in model.opset_import} | {"": 17}
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in sorted(opsets.items()))
    onnx.checker.check_model(model, full_check=True)
    return model


def check_export(model: onnx.ModelProto, classifier: Any, greys: Greys) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString())
    (actual,) = session.run(["probabilities"], {"x": features(greys).reshape(-1, 1, SIDE, SIDE)})
    np.testing.assert_allclose(actual, classifier.predict_proba(features(greys)), rtol=0, atol=TOLERANCE)


def mean_probabilities(classifiers: Classifiers, greys: Greys) -> NDArray[np.float64]:
    each = [classifier.predict_proba(features(greys)) for classifier in classifiers.values()]
    return np.asarray(np.mean(each, axis=0), np.float64)


def write_sample(classifiers: Classifiers, digit: int, candidates: Greys) -> None:
    """Saves the candidate that stays clearest when it is enlarged for the eye and shrunk again by `pixels`."""
    images = [
        Image.fromarray(greys.reshape(SIDE, SIDE)).resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.NEAREST)
        for greys in candidates
    ]
    shrunk = np.array([image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in images])
    scores = mean_probabilities(classifiers, shrunk.reshape(candidates.shape))[:, digit]
    if scores.max() < 0.7:
        raise RuntimeError(f"no enlarged {digit} is recognised with confidence")
    (HERE / "samples").mkdir(exist_ok=True)
    images[scores.argmax()].save(HERE / "samples" / f"{digit}.png", optimize=True)
    print(f"samples/{digit}.png: score {scores.max():.3f}")


def write_held_out(greys: Greys, digits: NDArray[np.int64], probabilities: NDArray[np.float64]) -> None:
    records = [
        json.dumps({"pixels": row.tolist(), "digit": int(digit), "probabilities": scores.round(7).tolist()})
        for row, digit, scores in zip(greys, digits, probabilities, strict=True)
    ]
    (HERE / "held_out.json").write_text("[\n" + ",\n".join(records) + "\n]\n")


def main() -> None:
    levels, all_digits = load_digits(return_X_y=True)
    all_greys = np.round(levels * 255 / 16).astype(np.uint8)
    train_greys, greys, train_digits, digits = train_test_split(
        all_greys, all_digits, test_size=0.2, stratify=all_digits, random_state=SEED
    )
    classifiers = train(train_greys, train_digits)
    for name, classifier in classifiers.items():
        model = export(name, classifier)
        check_export(model, classifier, greys)
        (HERE / name).mkdir(exist_ok=True)
        onnx.save(model, HERE / name / "model.onnx")
        print(f"{name}: {(classifier.predict(features(greys)) == digits).sum()} of {len(digits)} right")

    probabilities = mean_probabilities(classifiers, greys)
    print(f"mean: {(probabilities.argmax(axis=1) == digits).sum()} of {len(digits)} right")
    write_held_out(greys, digits, probabilities)
    for digit in range(10):
        write_sample(classifiers, digit, greys[digits == digit])


if __name__ == "__main__":
    with threadpool_limits(1):  # the order of sums, and so the weights, would follow the number of CPUs
        main()
