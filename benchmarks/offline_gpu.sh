#!/bin/sh
# Run `rollboard doctor --train` and the step benchmark on a GPU machine that has no network.
#
#   sh benchmarks/offline_gpu.sh pack    # Here. It fills build/offline, which goes along with the checkout.
#   sh benchmarks/offline_gpu.sh         # There.
#
# That machine needs Python 3.12 with torch, pandas, pyarrow and scipy, as the usual CUDA images have.
set -eu
cd "$(dirname "$0")/.."
kit=build/offline

if [ "${1:-}" = pack ]; then
    lacking="accelerate alembic annotated-types datasets dill filelock httpcore2 httpx2 huggingface-hub jiter
        jsonschema jsonschema-specifications llguidance mako multiprocess openai peft platformdirs pydantic
        pydantic-core referencing rpds-py sniffio sqlalchemy tenacity tokenizers transformers trl truststore
        typing-extensions typing-inspection websockets"
    rm -rf $kit && mkdir -p $kit
    .venv/bin/pip freeze --exclude-editable | grep -v '^torch' > $kit/pins.txt
    platforms=$(for each in _2_31 _2_28 _2_17 2014; do echo "--platform=manylinux${each}_x86_64"; done)
    .venv/bin/pip download -q --no-deps --only-binary=:all: --python-version 3.12 $platforms \
        -c $kit/pins.txt -d $kit $lacking
    .venv/bin/pip wheel -q --no-deps -w $kit .
    .venv/bin/python - $kit/model <<'PY'
import sys
from transformers import AutoConfig, AutoTokenizer
from rollboard.backend.envs.presets import CPU_MODEL
for kind in (AutoConfig, AutoTokenizer):
    kind.from_pretrained(CPU_MODEL).save_pretrained(sys.argv[1])
PY
    exec du -sh $kit
fi

site=$(mktemp -d)
python3 -m pip install -q --no-index --no-deps --no-compile --target "$site" $kit/*.whl
export PYTHONPATH="$site" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
# The dashboard's packages are not there, so its first checks report problems. The table is what counts.
python3 -m rollboard doctor --train || true
python3 benchmarks/grpo_step.py --model $kit/model --family llama --shapes 4 8
