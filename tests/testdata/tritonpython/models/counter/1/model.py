"""Counts to n from a thread, and fails at the end if n is negative.

1000 waits for the next request, 1 sends the final flag with its response, and 4 gives each response parameters.
"""

import threading

import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL


class TritonPythonModel:
    def initialize(self, _args):
        self.next = threading.Event()

    def execute(self, requests):
        for request in requests:
            self.next.set()
            self.next = threading.Event()
            n = int(pb.get_input_tensor_by_name(request, "n").as_numpy()[0])
            threading.Thread(target=self.count, args=[request.get_response_sender(), n, self.next]).start()

    def count(self, sender, n, another):
        reused = np.zeros(1, np.int32)
        if n == 1:
            sender.send(pb.InferenceResponse([pb.Tensor("i", reused)]), FINAL)
            return
        for i in range(abs(n)):
            reused[0] = i
            more = {"parameters": {"left": n - i - 1}} if n == 4 else {}
            sender.send(pb.InferenceResponse([pb.Tensor("i", reused)], **more))
            if n == 1000:
                another.wait()
        sender.send(pb.InferenceResponse(error=pb.TritonError("as asked")) if n < 0 else None, FINAL)
