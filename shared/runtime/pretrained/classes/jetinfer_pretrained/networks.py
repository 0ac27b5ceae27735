"""Runs a network on ONNX Runtime or PyTorch, from arrays to an array."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import Floats, Saved

Feed = dict[str, NDArray[Any]]
Network = Callable[[Feed], Floats]

ONNX_TYPES = {"int64": np.int64, "int32": np.int32, "float": np.float32, "float16": np.float16, "bool": np.bool_}
# What sentence-transformers loads in place of a whole encoder-decoder.
ENCODERS = {
    "t5": "T5EncoderModel",
    "mt5": "MT5EncoderModel",
    "umt5": "UMT5EncoderModel",
    "longt5": "LongT5EncoderModel",
}

CUDA_OVERHEAD = 512 << 20
LEAST_MEMORY = 128 << 20


def load_network(saved: Saved, auto_class: str) -> Network:
    """The network of AutoModel gives a vector for each token, and the others give logits."""
    hidden = auto_class == "AutoModel"
    if saved.is_onnx:
        return _load_onnx(saved, ("last_hidden_state", "token_embeddings") if hidden else ("logits",))
    import torch

    model = load_torch(saved, ENCODERS.get(saved.settings["model_type"], auto_class) if hidden else auto_class)

    def run(feed: Feed) -> Floats:
        with torch.inference_mode():
            outputs = model(**{name: torch.from_numpy(array).to(model.device) for name, array in feed.items()})
        result: Floats = (outputs[0] if hidden else outputs.logits).cpu().numpy()
        return result

    return run


def load_torch(saved: Saved, auto_class: str) -> Any:
    """Computes in float32 whatever was saved, since in half precision an answer changes with its batch."""
    import torch

    torch.set_num_threads(min(saved.threads, torch.get_num_threads()))
    torch.backends.cudnn.allow_tf32 = False
    name = saved.settings["weights"]
    try:
        model, report = saved.read(
            auto_class, dtype=torch.float32, use_safetensors=".safetensors" in name, output_loading_info=True
        )
    except Exception as error:
        # Each format has exceptions of its own for a file that ends early.
        if type(error).__name__ in ("SafetensorError", "UnpicklingError", "EOFError") or "PytorchStream" in str(error):
            raise RuntimeError(f"{name} is damaged or cut short; copy or save it again: {error}") from None
        raise
    # transformers fills missing weights with random numbers. These are never used in inference.
    unused = ("pooler.", "masked_spec_embed", "num_batches_tracked")
    missing = sorted(key for key in report["missing_keys"] if not any(part in key for part in unused))
    if missing:
        raise RuntimeError(
            f"{name} lacks {len(missing)} of the weights of {type(model).__name__}, such as {missing[0]}; "
            "the model was not trained for this kind, or config.json belongs to another"
        )
    if saved.device == "cpu":
        return model.eval()
    try:
        torch.ones(1, device=saved.device).add(1).cpu()
    except Exception as error:
        raise _cannot_compute(f"PyTorch {torch.__version__}", error) from None
    if saved.gpu_memory:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(_beside_cuda(saved.gpu_memory) / total, 1.0))
    return model.to(saved.device).eval()


def _beside_cuda(share: int) -> int:
    """What is left of an instance's share for a library's allocator, whose limit does not count CUDA's own memory."""
    return max(share - CUDA_OVERHEAD, min(share, LEAST_MEMORY))


def _prove_onnx(providers: list[Any]) -> None:
    """Runs one of ONNX Runtime's samples, since a session opens even on a device for which it has no kernels."""
    import onnxruntime
    from onnxruntime.datasets import get_example

    try:
        session = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), providers=providers)
        session.disable_fallback()
        if "CUDAExecutionProvider" not in session.get_providers():
            raise RuntimeError("its CUDA provider does not start")
        session.run(None, {"x": np.zeros((3, 4, 5), np.float32)})
    except Exception as error:
        raise _cannot_compute(f"ONNX Runtime {onnxruntime.__version__}", error) from None


def _cannot_compute(library: str, cause: Exception) -> RuntimeError:
    """The replica knows these words, and loads a model whose GPU is optional on the CPU."""
    return RuntimeError(
        f"{library} cannot compute on {os.environ['CUDA_VISIBLE_DEVICES']}: {cause}; "
        "update the NVIDIA driver, or pin another build in requirements.txt"
    )


def _load_onnx(saved: Saved, wanted: tuple[str, ...]) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = saved.threads
    # Threads that spin between runs would take the cores that serve requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if saved.device != "cpu":
        onnxruntime.preload_dlls()
        limit = {"gpu_mem_limit": _beside_cuda(saved.gpu_memory)} if saved.gpu_memory else {}
        providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0, **limit}))
        _prove_onnx(providers)
    name = saved.settings["weights"]
    session = onnxruntime.InferenceSession(str(saved.root / name), options, providers)
    # After an error on the device, such as a lack of memory, ONNX Runtime would move to the CPU by itself.
    session.disable_fallback()
    if saved.device != "cpu" and "CUDAExecutionProvider" not in session.get_providers():
        cause = RuntimeError(f"its CUDA provider does not load {name}, perhaps for lack of `gpu.memory`")
        raise _cannot_compute(f"ONNX Runtime {onnxruntime.__version__}", cause)
    # The push has made sure of these names.
    output = next(each.name for each in session.get_outputs() if each.name in wanted)
    types = {each.name: ONNX_TYPES[each.type.removeprefix("tensor(")[:-1]] for each in session.get_inputs()}

    def run(feed: Feed) -> Floats:
        if "input_ids" in feed:
            ids = feed["input_ids"]
            positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
            feed = {"token_type_ids": np.zeros_like(ids), "position_ids": positions, **feed}
        arrays: Feed = {name: np.ascontiguousarray(feed[name], kind) for name, kind in types.items()}
        return np.asarray(session.run([output], arrays)[0], np.float32)

    return run
