"""A patched Llama against the stock one in f32. It must be as close as the stock one in bf16 is."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from warploom_torch import llama

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tiny(**changes):
    torch.manual_seed(0)
    sizes = dict(vocab_size=97, hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2)
    config = LlamaConfig(num_hidden_layers=2, initializer_range=0.1, **sizes, **changes)
    return LlamaForCausalLM(config).bfloat16().float()


def tokens(device="cpu"):
    return torch.randint(97, (2, 11), generator=torch.Generator().manual_seed(1)).to(device)


def step(model, **inputs):
    """The logits that are not padding, the loss and all the gradients."""
    output = model(**inputs)
    output.loss.backward()
    logits = output.logits[inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()]
    return logits.float(), output.loss.float(), torch.cat([it.grad.flatten() for it in model.parameters()]).float()


def errors(model, prepare=lambda it: it, **inputs):
    """Ours and stock bf16's, for each of what `step` gives."""
    # The model's buffers stay f32, as `from_pretrained` leaves them.
    half = copy.deepcopy(model)
    for parameter in half.parameters():
        parameter.data = parameter.data.bfloat16()
    ours = step(prepare(llama.patch(copy.deepcopy(half))), **inputs)
    results = zip(step(model, **inputs), ours, step(half, **inputs), strict=True)
    return [[((it - exact).norm() / exact.norm()).item() for it in others] for exact, *others in results]


def assert_as_close_as_stock(found):
    logits, loss, gradients = found
    # One number's error is a matter of luck, so the loss is held to that of the logits.
    assert logits[0] <= 1.1 * logits[1] and gradients[0] <= 1.1 * gradients[1] and loss[0] <= logits[1], found


@pytest.mark.parametrize("batch", ["plain", "padded", "packed", "accumulated", "bidirectional"])
def test_a_step(device, batch):
    ids, model = tokens(device), tiny().to(device)
    inputs = dict(input_ids=ids, labels=ids.clone())
    if batch == "padded":
        inputs["attention_mask"] = torch.ones_like(ids)
        inputs["attention_mask"][0, :3] = inputs["attention_mask"][1, -2:] = 0
        inputs["labels"][0, :4] = inputs["labels"][1, -2:] = -100
    elif batch == "packed":
        inputs |= dict(position_ids=torch.arange(11, device=device).expand(2, -1) % 4, use_cache=False)
    elif batch == "accumulated":
        inputs["num_items_in_batch"] = 50
    for layer in model.model.layers:
        layer.self_attn.is_causal = batch != "bidirectional"
    assert_as_close_as_stock(errors(model, **inputs))


def test_it_compiles_to_one_graph(device):
    compiled = torch.compile(fullgraph=True, backend="aot_eager")
    assert_as_close_as_stock(errors(tiny().to(device), compiled, input_ids=tokens(device), labels=tokens(device)))


def test_autocast_with_checkpointing(device):
    def under_autocast(model):
        model.gradient_checkpointing_enable()
        model.forward = torch.autocast(device, dtype=torch.bfloat16)(model.forward)
        return model.float()

    inputs = dict(input_ids=tokens(device), labels=tokens(device))
    assert_as_close_as_stock(errors(tiny().to(device), under_autocast, **inputs))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(device, cache):
    options = dict(max_new_tokens=3, cache_implementation=cache, disable_compile=True, pad_token_id=0)
    options |= dict(output_logits=True, return_dict_in_generate=True, attention_mask=torch.ones(2, 11, device=device))
    made = llama.patch(tiny().to(device).half()).generate(tokens(device), **options)
    expected = tiny().to(device)(made.sequences[:, :-1]).logits[:, -3:]
    torch.testing.assert_close(torch.stack(made.logits, 1), expected, atol=0.02, rtol=0)


def test_only_the_given_model_changes():
    model = tiny()
    other = LlamaForCausalLM(model.config)
    assert llama.patch(llama.patch(model)) is model and model.state_dict().keys() == other.state_dict().keys()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        other(tokens(), labels=tokens())
        assert other.config._attn_implementation == "sdpa"
        model.half()(tokens(), labels=tokens())
    calls = {it.key.partition("warploom_torch::")[2] for it in profile.key_averages()}
    assert calls == {"", "attention", "rope", "swiglu", "rms_norm", "add_rms_norm", "cross_entropy"}


def test_what_has_no_kernel_is_refused():
    with pytest.raises(TypeError, match="has no Llama"):
        llama.patch(torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="gelu"):
        llama.patch(tiny(hidden_act="gelu"))
    hooked = tiny()
    hooked.model.norm.forward = hooked.model.norm.forward
    with pytest.raises(ValueError, match="a hook has replaced"):
        llama.patch(hooked)


def test_two_ranks_give_the_gradients_of_one(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    subprocess.run([*command, "--local-addr=127.0.0.1", __file__, tmp_path / "gradients"], check=True)
    # The sum of two halves rounds twice.
    _, _, alone = step(llama.patch(tiny().half()), input_ids=tokens(), labels=tokens())
    assert (torch.load(tmp_path / "gradients") - alone).norm() < 2e-3 * alone.norm()


@pytest.mark.download
def test_real_weights():
    ids = AutoTokenizer.from_pretrained(SMOL)("The loom weaves the warp and the weft.", return_tensors="pt").input_ids
    found = errors(AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32), input_ids=ids, labels=ids)
    print("errors of the logits, the loss and the gradients: ours, and stock bf16's:", found)
    assert_as_close_as_stock(found)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    share = tokens()[torch.distributed.get_rank()][None]
    parallel = torch.nn.parallel.DistributedDataParallel(llama.patch(tiny().half()))
    gradients = step(parallel, input_ids=share, labels=share)[2]
    if torch.distributed.get_rank() == 0:
        torch.save(gradients, Path(sys.argv[1]))
    torch.distributed.destroy_process_group()


def test_hooks_and_replaced_modules_mean_what_they_did(device):
    model = tiny().to(device)
    first, second = model.model.layers
    first.mlp.act_fn = torch.nn.ReLU()
    first.post_attention_layernorm.register_forward_pre_hook(lambda _, inputs: (inputs[0] + 1,))
    second.post_attention_layernorm = torch.nn.RMSNorm(64, device=device)
    assert_as_close_as_stock(errors(model, input_ids=tokens(device), labels=tokens(device)))


def test_the_weights_of_attention_are_refused_and_not_left_out(device):
    with pytest.raises(ValueError, match="eager"):
        llama.patch(tiny().to(device).bfloat16())(tokens(device), output_attentions=True)
