"""Feeds a TritonPythonModel the parent's calls. execute runs on the main thread, with one list of requests at a time.

A model that is not decoupled has no other thread: the main one reads the socket between its calls, and is_cancelled
looks at it during one. A decoupled model's streams move while execute runs, so there a thread does the reading.
"""

import collections
import json
import select
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import wire
from ..predictor import CALL, PARAMETERS_AT, leave
from . import metrics, tensors
from .bls import Calls
from .calls import Answer, Call, Line, Stream
from .model import Model, import_class
from .requests import InferenceRequest, incoming
from .responses import ResponseSender
from .sequences import Sequences
from .warmup import warm_up

# The body of the progress frame which says that execute has returned, though its stream goes on.
RETURNED = struct.pack("<d", 1.0)
# Is json.loads without its searches for white space.
_parse = json.JSONDecoder().raw_decode


class Server(Line):
    def __init__(self, channel: wire.Channel, calls: wire.Channel | None, config: dict[str, Any]) -> None:
        """Loads the model and warms it up."""
        super().__init__(channel, config["max_reply"])
        self._waiting: collections.deque[Call] = collections.deque()
        self._arrived, self._reading = threading.Condition(), threading.Lock()
        self._readable = select.poll()
        self._readable.register(channel.descriptor, select.POLLIN)
        # The number of the call that asks for the unload.
        self._unload = 0
        # With one call at a time, whatever a thread of the model's does is for that one.
        self._alone, self._running = config["concurrency"] == 1, 0
        if calls is not None:
            InferenceRequest.mesh = mesh = Calls(calls, lambda: self._running or CALL.get())
            metrics.REGISTRY.report = lambda changes: mesh.link().tell(wire.METRICS, changes)
        folder, triton = Path.cwd(), config["triton"]
        model_class = import_class(folder, config["entry"], config["workspace"])
        on_gpu = config["device"] == "cuda"
        self.model = Model(model_class, triton["config"], folder, triton["version"], triton["instance"], on_gpu)
        self._sequences = Sequences(self.model) if config["sequences"] else None
        self._gathers: bool = triton["gathers"]
        # Otherwise the parent has no mux, which is quicker, and the host only listens.
        self.multiplexed = self.model.decoupled or not self._alone
        warm_up(self.model)

    def serve(self) -> int:
        """Returns the number of the call that asks for the unload."""
        if self.model.decoupled:
            threading.Thread(target=self._read_on, name="requests", daemon=True).start()
            self._serve_decoupled()
        while not self._unload:
            if not self._waiting:
                with self._reading:
                    if not self._waiting and not self._unload:
                        self._read()
            elif (call := self._waiting.popleft()).begin():
                self._execute(call.number, call.requests, call.fail)
                call.returned()
        return self._unload

    def _serve_decoupled(self) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._waiting or self._unload)
            if self._unload:
                return
            calls = self._gather() if self._gathers else [self._waiting.popleft()]
            if begun := [call for call in calls if call.begin()]:
                self._begin_streams(begun)

    def look(self) -> None:
        if not self.model.decoupled and self._reading.acquire(blocking=False):
            try:
                while not self._unload and self._readable.poll(0):
                    self._read()
            finally:
                self._reading.release()

    def _read_on(self) -> None:
        try:
            while not self._unload:
                self._read()
                if self._waiting or self._unload:
                    with self._arrived:
                        self._arrived.notify()
        except BaseException as error:
            leave(error)

    def _read(self) -> None:
        for kind, number, frame in self.channel.receive_all():
            if kind == wire.PREDICT or kind == wire.STREAM:
                self._open(kind, number, frame)
            elif kind == wire.UNLOAD:
                self._unload = number
            elif kind == wire.FORGET and self._sequences is not None:
                for (handle,) in wire.HANDLE.iter_unpack(frame[wire.HEADER.size :]):
                    self._sequences.forget(handle)
                self.channel.send(wire.json_frame(wire.DONE, number))
            elif (call := self.open.get(number)) is None:
                pass  # Its answer is on its way.
            elif kind == wire.LEFT:
                call.left += wire.UINT32.unpack_from(frame, wire.HEADER.size)
            elif kind == wire.STOP:
                if self.multiplexed:
                    self.channel.send(wire.HEADER.pack(wire.STOPPING, number, 0))
                call.stop()
            elif isinstance(call, Stream):
                call.next()

    def _open(self, kind: int, number: int, frame: bytearray) -> None:
        end = PARAMETERS_AT + wire.UINT32.unpack_from(frame, wire.HEADER.size)[0]
        inputs, model = tensors.read(frame, end), self.model
        listed = _parse(frame[PARAMETERS_AT:end].decode())[0] if end > PARAMETERS_AT else ()
        call = Stream(self, number) if kind == wire.STREAM else Answer(self, number, len(listed) or 1)
        self.open[number], start = call, 0
        if not listed:
            call.requests = [incoming(inputs, ResponseSender(call, 0, model.outputs, model.decoupled), "", {})]
        for count, request_id, parameters, outputs, timeout in listed:
            sender = ResponseSender(call, len(call.requests), frozenset(outputs) or model.outputs, model.decoupled)
            call.requests.append(incoming(inputs[start : start + count], sender, request_id, parameters, timeout))
            start += count
        if self._sequences is not None:
            handle, new = wire.STATE.unpack_from(frame, len(frame) - wire.STATE.size)
            try:
                call.requests = self._sequences.arrange(call.requests[0], handle, new) or []
            except ValueError as error:
                return call.end(wire.json_frame(wire.REFUSED, number, message=str(error)))
            if not call.requests:
                return call.end(wire.json_frame(wire.LOST, number))
        return self._waiting.append(call)

    def _gather(self) -> list[Call]:
        """Is the dynamic batcher of a decoupled model, whose requests are each a call of their own."""
        config = self.model.config
        until = time.monotonic() + config["dynamic_batching"]["max_queue_delay_microseconds"] / 1e6
        calls = [self._waiting.popleft()]
        room, shapes = self._measure(calls[0])
        room = config["max_batch_size"] - room
        while room > 0:
            with self._arrived:
                if not self._arrived.wait_for(lambda: self._waiting, until - time.monotonic()):
                    break
            rows, others = self._measure(self._waiting[0])
            if rows > room or others != shapes:
                break
            calls.append(self._waiting.popleft())
            room -= rows
        return calls

    def _measure(self, call: Call) -> tuple[int, list[object]]:
        """Returns a request's rows, and what those that share its list have in common."""
        ragged = {each["name"] for each in self.model.config["input"] if each["allow_ragged_batch"]}
        shapes = [(each.name(), each.shape()) for each in call.requests[0].inputs()]
        return shapes[0][1][0] if shapes else 1, [(name, name in ragged or shape[1:]) for name, shape in shapes]

    def _execute(self, number: int, requests: list[InferenceRequest], fail: Callable[[BaseException], None]) -> None:
        """number is that of the call to which the model's own calls belong."""
        CALL.set(number)
        self._running = number if self._alone else 0
        self.model.execute(requests, fail)
        self._running = 0

    def _begin_streams(self, calls: list[Call]) -> None:
        def fail(error: BaseException) -> None:
            for call in calls:
                call.fail(error)

        # No call of another model may end with one stream, if it is made for several.
        number = calls[0].number if len(calls) == 1 else 0
        self._execute(number, [request for call in calls for request in call.requests], fail)
        for call in calls:
            if call.number in self.open:
                self.channel.send(wire.HEADER.pack(wire.PROGRESS, call.number, len(RETURNED)) + RETURNED)
            if self.model.loop is not None:
                self.model.loop.call_soon_threadsafe(call.returned)
            else:
                call.returned()
