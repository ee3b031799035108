"""Makes a Llama of Hugging Face transformers use Warploom's attention, norms, RoPE, SwiGLU and loss."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.activations import SiLUActivation
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.models.llama import modeling_llama as stock

from . import add_rms_norm, attention, cross_entropy, rms_norm, rope, swiglu

Model = TypeVar("Model", bound=torch.nn.Module)

_NAME = "warploom"


def patch(model: Model) -> Model:
    """Changes this model in place, and returns it. Its parameters, their names and other models stay as they are.

    Attention takes f16 or bf16, so a model in f32 must run under autocast.
    """
    parts = [it for it in model.modules() if type(it) in _REPLACEMENTS]
    if not parts and not any(type(it) in _REPLACEMENTS.values() for it in model.modules()):
        raise TypeError(f"{type(model).__name__} has no Llama in it")
    for part in parts:
        if type(part) is stock.LlamaMLP and part.config.hidden_act not in ("silu", "swish"):
            raise ValueError(f"the model's activation is {part.config.hidden_act}, and only silu has a kernel")
        if "forward" in vars(part):
            raise ValueError(f"a hook has replaced the `forward` of a {type(part).__name__}; patch the model first")
    for part in parts:
        part.__class__ = _REPLACEMENTS[type(part)]
    # The config names the attention to use, and other models may share it.
    configs: dict[int, Any] = {}
    for part in model.modules():
        if isinstance(getattr(part, "config", None), stock.LlamaConfig):
            part.config = copy.deepcopy(part.config, configs)
    for part in model.modules():
        if isinstance(part, stock.LlamaPreTrainedModel):
            part.set_attn_implementation(_NAME)
        if isinstance(part, stock.LlamaForCausalLM) and part.loss_function is ForCausalLMLoss:
            part.loss_function = _loss
    return model


def _can_fuse(module: torch.nn.Module, *types: type) -> bool:
    """Whether nothing would miss a call of the module: it is of one of these types, and has no hook."""
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks
    return type(module) in types and not any(hooks)


class _RmsNorm(stock.LlamaRMSNorm):  # type: ignore[misc]
    def forward(self, hidden_states: Tensor, residual: Tensor | None = None) -> Any:
        """With a residual, it gives the sum and its norm."""
        dtype = torch.promote_types(hidden_states.dtype, self.weight.dtype)
        x, weight = hidden_states.to(dtype), self.weight.to(dtype)
        if residual is None:
            return rms_norm(x, weight, self.variance_epsilon)
        return add_rms_norm(x, residual.to(dtype), weight, self.variance_epsilon)


class _Mlp(stock.LlamaMLP):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Any:
        if not _can_fuse(self.act_fn, torch.nn.SiLU, SiLUActivation):
            return super().forward(x)
        return self.down_proj(swiglu(self.gate_proj(x), self.up_proj(x)))


class _Attention(stock.LlamaAttention):  # type: ignore[misc]
    def forward(
        self,
        hidden_states: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        **options: Any,
    ) -> tuple[Tensor, None]:
        projections = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (it(hidden_states).unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for it in projections)
        # transformers repeats each angle for the second half.
        cos, sin = (it[:, None, :, : self.head_dim // 2] for it in position_embeddings)
        q, k = rope(q, cos, sin), rope(k, cos, sin)
        if past_key_values is not None:
            k, v = past_key_values.update(k, v, self.layer_idx)
        attend = stock.ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, stock.eager_attention_forward
        )
        dropout = self.attention_dropout if self.training else 0.0
        out, weights = attend(self, q, k, v, attention_mask, dropout=dropout, scaling=self.scaling, **options)
        return self.o_proj(out.flatten(2)), weights


class _DecoderLayer(stock.LlamaDecoderLayer):  # type: ignore[misc]
    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Any:
        normed = self.input_layernorm(hidden_states)
        attended, _ = self.self_attn(hidden_states=normed, attention_mask=attention_mask, **options)
        if _can_fuse(self.post_attention_layernorm, _RmsNorm):
            hidden_states, normed = self.post_attention_layernorm(hidden_states, attended)
        else:
            hidden_states = hidden_states + attended
            normed = self.post_attention_layernorm(hidden_states)
        return hidden_states + self.mlp(normed)


_REPLACEMENTS = {
    stock.LlamaRMSNorm: _RmsNorm,
    stock.LlamaMLP: _Mlp,
    stock.LlamaAttention: _Attention,
    stock.LlamaDecoderLayer: _DecoderLayer,
}


def _mask(q_length: int, kv_length: int, **options: Any) -> Any:
    """Whether each query sees each key, or None where the attention is known to be plainly causal."""
    is_causal = options.get("mask_function") is masking_utils.causal_mask_function
    if is_causal and options.get("attention_mask") is None and options.get("allow_is_causal_skip", True):
        offsets = options.get("q_offset", 0), options.get("kv_offset", 0)
        if not any(isinstance(it, Tensor) for it in offsets) and offsets[0] + q_length == offsets[1] + kv_length:
            return None
    # It may leave the mask out only where the first query is level with the first key and the last with the last.
    may_skip = options.get("allow_is_causal_skip", True) and q_length == kv_length
    skips = {"allow_is_causal_skip": may_skip, "allow_is_bidirectional_skip": False}
    return masking_utils.sdpa_mask(q_length=q_length, kv_length=kv_length, **(options | skips))


def _attend(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    if options.get("output_attentions"):
        raise ValueError("this attention never forms its weights; call set_attn_implementation('eager') to get them")
    is_causal = module.is_causal if options.get("is_causal") is None else options["is_causal"]
    out = attention(q, k, v, causal=is_causal and mask is None, mask=mask, scale=scaling, dropout=dropout)
    return out.transpose(1, 2), None


def _loss(
    logits: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    targets = shift_labels.reshape(logits.shape[:-1]).to(logits.device)
    if num_items_in_batch is None:
        return cross_entropy(logits, targets, ignore_index=ignore_index)
    total = cross_entropy(logits, targets, ignore_index=ignore_index, reduction="sum")
    return total / torch.as_tensor(num_items_in_batch).to(total.device)


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _mask)
