"""A stand-in for `vllm serve --enable-lora`: its routes over HTTP, on a plain PEFT model."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from peft import PeftModel
from transformers import AutoModelForCausalLM

from support.fake_vllm import VllmDraws


class LoraServer(VllmDraws):
    def __init__(self, served):
        super().__init__()
        self.served, self.loaded, self.names = served, {}, []
        self.finish_reason = "length"

    def load_lora_adapter(self, lora_name, lora_path):
        base = AutoModelForCausalLM.from_pretrained(self.served)
        self.loaded[lora_name] = PeftModel.from_pretrained(base, lora_path)
        self.names.append(lora_name)

    def unload_lora_adapter(self, lora_name):
        del self.loaded[lora_name]

    def completions(self, model, prompt, return_token_ids, **parameters):
        assert return_token_ids
        self.network = self.loaded[model]
        drawn = [self.draw(ids, **parameters) for ids in prompt]
        return {
            "choices": [
                {
                    "index": index,
                    "finish_reason": self.finish_reason,
                    "token_ids": ids,
                    "logprobs": {"token_logprobs": values},
                }
                for index, (ids, values) in enumerate(drawn)
            ]
        }

    @contextmanager
    def serving(self):
        routes = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                route = getattr(routes, self.path.removeprefix("/v1/"))
                self.send_response(200 if route else 404)
                self.end_headers()
                self.wfile.write(json.dumps(route(**body) if route else {"detail": "Not Found"}).encode())

            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"data": [{"id": each} for each in routes.loaded]}).encode())

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()
