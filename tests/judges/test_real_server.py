"""A real language model as the judge, behind llama.cpp's OpenAI-compatible server."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from familiar.judges import Case, Judge, Rubrics, judge_item
from support.judging import city_items, judge_items

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")]


def write_gguf(path):
    """The checkpoint in llama.cpp's format."""
    import gguf
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    folder = Path(snapshot_download(MODEL, allow_patterns=["model.safetensors", "config.json", "tokenizer*.json"]))
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, transformers the two halves
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        values = (weight.half() if weight.ndim == 2 else weight.float()).contiguous().numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def llama_url(tmp_path):
    write_gguf(tmp_path / "judge.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--ctx-size", "2048", "--threads", "1"]
    with subprocess.Popen(["llama-server", "--model", tmp_path / "judge.gguf", *options]) as process:
        try:
            while process.poll() is None and not answers(f"http://127.0.0.1:{port}/health"):
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False


def test_a_real_server_gives_verdicts_and_its_cut_off_replies_give_none(cluster, llama_url, tmp_path):
    """A model this small grades little better than chance. What is tested is the protocol."""
    judge = Judge(id="openai/smollm2", base_url=llama_url, temperature=0, max_output_tokens=48, max_concurrency=2)
    audit = judge_item(judge, Case("audit", "Where is Lima?", ("I don't know.",)), Rubrics().audit, ())
    items = [*city_items(judge, 4), audit]
    records = judge_items(tmp_path, items).records(items).frame("verdict", "reply", "input_tokens", "output_tokens")
    print(records)
    assert records["verdict"][:4].isin(["correct", "incorrect", "refuse"]).all()
    assert records["verdict"][4] in Rubrics().audit.verdicts
    assert records["input_tokens"].between(200, 600).all() and records["output_tokens"].between(4, 48).all()

    hurried = city_items(judge.model_copy(update={"max_output_tokens": 2}), 5)
    planner = judge_items(tmp_path, hurried)
    assert planner.tallies["judge"].counts["cached"] == 4
    assert ["cut off" in failure.reason for failure in planner.failures] == [True]
