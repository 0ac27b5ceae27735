"""What auto_complete_config is given. It may fill in the config, and may not contradict it."""

import json
from collections.abc import Mapping
from typing import Any


class ModelConfig:
    def __init__(self, model_config: str) -> None:
        # Models that go beyond the methods use this name.
        self._model_config: dict[str, Any] = json.loads(model_config)

    def as_dict(self) -> dict[str, Any]:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (given := self._model_config["max_batch_size"]) > max_batch_size:
            raise ValueError(f"config.pbtxt has max_batch_size {given}, but the model takes only {max_batch_size}")
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        if "sequence_batching" in self._model_config:
            raise ValueError("config.pbtxt has sequence_batching, so the model cannot ask for dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, Any]) -> None:
        if unknown := transaction_policy_dict.keys() - {"decoupled"}:
            raise ValueError(f"a transaction policy has only decoupled, not {sorted(unknown)}")
        _fill(
            "model_transaction_policy",
            self._model_config.setdefault("model_transaction_policy", {}),
            transaction_policy_dict,
        )

    def add_input(self, input: Mapping[str, Any]) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, set())

    def _add(self, kind: str, tensor: Mapping[str, Any], further: set[str]) -> None:
        if tensor.keys() - further != {"name", "data_type", "dims"}:
            raise ValueError(f"an {kind} needs name, data_type and dims, and {dict(tensor)} has other keys")
        tensors = self._model_config[kind]
        given = next((each for each in tensors if each["name"] == tensor["name"]), None)
        if given is None:
            tensors.append(given := {})
        _fill(f'{kind} "{tensor["name"]}"', given, {**tensor, "dims": [int(dim) for dim in tensor["dims"]]})


def _fill(what: str, given: dict[str, Any], stated: Mapping[str, Any]) -> None:
    for key, value in stated.items():
        if given.get(key) not in (None, [], "TYPE_INVALID", value):
            raise ValueError(f"{what} has {key} {given[key]} in config.pbtxt, but {value} in auto_complete_config")
    given.update(stated)
