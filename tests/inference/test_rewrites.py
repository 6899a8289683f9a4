import numpy as np
import openvino
import pytest
from openvino import opset13 as ops
from scipy.special import softmax

from mmsam_geo.inference.cpu.rewrites import attend_nearby


@pytest.mark.parametrize(("side", "prompts"), [(28, 0), (56, 0), (56, 3)])
def test_a_cell_attends_to_the_small_tile_round_its_window_and_to_prompt_tokens_but_last_to_all(side, prompts):
    random = np.random.default_rng(0)
    query, key, value = (random.normal(size=(1, 2, side**2 + n, 16)).astype(np.float32) for n in (0, prompts, prompts))
    inputs = [ops.parameter(list(tokens.shape), np.float32) for tokens in (query, key, value)]
    limited = ops.scaled_dot_product_attention(*inputs)
    attend_nearby(model := openvino.Model([limited, ops.scaled_dot_product_attention(limited, *inputs[1:])], inputs))
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found, last = compiled([query, key, value]).to_tuple()
    np.testing.assert_allclose(last[:, :, :9], softmax(found[:, :, :9] @ key.swapaxes(2, 3) / 4, -1) @ value, atol=1e-4)

    first = {28: [0, 0], 56: [0, 7, 21, 28]}[side]
    for row, column in random.integers(0, side, (30, 2)):
        near = np.zeros((side, side), bool)
        near[first[row // 14] :, first[column // 14] :][:28, :28] = True
        seen, cell = np.r_[near.ravel(), [True] * prompts] > 0, row * side + column
        weights = softmax(query[0, :, cell, None] @ key[0][:, seen].swapaxes(1, 2) / 4, -1)
        np.testing.assert_allclose(found[0, :, cell, None], weights @ value[0][:, seen], atol=1e-4)
