"""Download all-MiniLM-L6-v2 (90 MB), its int8 version (23 MB) and its tokenizer from Hugging Face, into minilm/."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

FILES = {"onnx/model.onnx": "model.onnx", "onnx/model_quantized.onnx": "int8.onnx", "tokenizer.json": "tokenizer.json"}

folder = Path("minilm")
folder.mkdir(exist_ok=True)
for remote, name in FILES.items():
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", remote), folder / name)
