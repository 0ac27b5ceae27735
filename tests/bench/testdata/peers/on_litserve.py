"""LitServe. The variant is its ZeroMQ transport, fast_queue."""

import litserve
import plan
import work

(STEP,) = plan.STEPS


class API(litserve.LitAPI):
    def setup(self, device):
        self.step = work.load(STEP, plan.THREADS)

    def decode_request(self, request):
        return request["x"][0]

    def predict(self, x):
        rows = self.step(work.as_rows(STEP, x if plan.BATCH > 1 else [x])).tolist()
        return rows if plan.BATCH > 1 else rows[0]

    def encode_response(self, output):
        return [output]


if __name__ == "__main__":
    api = API(max_batch_size=plan.BATCH, batch_timeout=plan.WAIT_MS / 1000)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=plan.WORKERS, fast_queue=plan.VARIANT)
    server.run(plan.ADDRESS, plan.PORT, log_level="error", generate_client_file=False, access_log=False)
