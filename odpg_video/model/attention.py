"""Bias-augmented query attention, as a processor for a stock diffusers UNet."""

from diffusers.models.attention_processor import Attention
from torch import Tensor
from torch.nn import functional

KeyValueCache = dict[str, tuple[Tensor, Tensor]]  # layer name to its keys and values, each (B, tokens, C)


class BiasedQueryProcessor:
    """Computes softmax((X Wq + B) Kᵀ / √d) V for the layer `layer_name`.

    B is 0 if the layer has no entry in `query_biases`. K and V are projected if it has no entry in `key_values`.
    """

    def __init__(self, layer_name: str) -> None:
        self.layer_name = layer_name

    def __call__(
        self,
        attn: Attention,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None,
        attention_mask: Tensor | None,
        query_biases: dict[str, Tensor],
        key_values: KeyValueCache,
    ) -> Tensor:
        """Return the attention output. It, `hidden_states` and the layer's query bias are all (B, cells, C)."""
        query = attn.to_q(hidden_states)
        if self.layer_name in query_biases:
            query = query + query_biases[self.layer_name]
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        key, value = key_values.get(self.layer_name) or project_key_value(attn, context)
        query, key, value = (x.unflatten(-1, (attn.heads, -1)).transpose(1, 2) for x in (query, key, value))
        head_outputs = functional.scaled_dot_product_attention(query, key, value, attention_mask)
        return attn.to_out[0](head_outputs.transpose(1, 2).flatten(2))


def project_key_value(attn: Attention, context: Tensor) -> tuple[Tensor, Tensor]:
    return attn.to_k(context), attn.to_v(context)
