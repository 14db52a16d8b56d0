"""Stands in for the SGLang server that AReaL starts: it samples with transformers, and takes new weights."""

import argparse
import threading

import torch
from areal.engine.core.distributed import init_custom_process_group
from flask import Flask, request
from transformers import AutoModelForCausalLM
from werkzeug.serving import make_server

parser = argparse.ArgumentParser()
for flag in ("--model-path", "--host", "--port", "--context-length"):
    parser.add_argument(flag)
options, _ = parser.parse_known_args()
model = AutoModelForCausalLM.from_pretrained(options.model_path, dtype=torch.float32)
app, lock, groups = Flask(__name__), threading.Lock(), []


@app.post("/generate")
def generate():
    ids, sampling, drawn = request.json["input_ids"], request.json["sampling_params"], []
    assert len(ids) + sampling["max_new_tokens"] < int(options.context_length)
    with lock, torch.no_grad():
        while len(drawn) < sampling["max_new_tokens"]:
            log_probs = (model(torch.tensor([ids])).logits[0, -1] / sampling["temperature"]).log_softmax(0)
            ids.append(token := int(log_probs.exp().multinomial(1)))
            drawn.append([float(log_probs[token]), token])
            if token in sampling["stop_token_ids"]:
                break
    reason = "stop" if ids[-1] in sampling["stop_token_ids"] else "length"
    return {"meta_info": {"finish_reason": {"type": reason}, "output_token_logprobs": drawn}}


@app.post("/init_weights_update_group")
def join():
    given = request.json
    address = f"tcp://{given['master_address']}:{given['master_port']}"
    same = {name: given[name] for name in ("backend", "world_size", "group_name")}
    groups.append(init_custom_process_group(init_method=address, rank=given["rank_offset"], **same))
    return {}


@app.post("/update_weights_from_distributed")
def update():
    with lock, torch.no_grad():
        for name, dtype, shape in zip(*map(request.json.get, ("names", "dtypes", "shapes")), strict=True):
            received = torch.empty(shape, dtype=getattr(torch, dtype))
            torch.distributed.broadcast(received, src=0, group=groups[0])
            model.get_parameter(name).copy_(received)
    return {}


@app.get("/health")
@app.post("/pause_generation")
@app.post("/continue_generation")
def accept():
    return {}


make_server(options.host, int(options.port), app, threaded=True).serve_forever()
