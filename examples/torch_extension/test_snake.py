"""With no GPU, the kernels run on the emulator."""

from pathlib import Path

import pytest
import snake
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("function", [snake.snake, torch.compile(snake.snake, fullgraph=True)])
def test_it_matches_the_formula(function):
    x = torch.randn(1500, 3, device=DEVICE).T.requires_grad_()
    ours, expected = function(x, 2.0), x + torch.sin(2 * x) ** 2 / 2
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, expected)))


def test_it_is_a_sound_custom_op():
    torch.library.opcheck(torch.ops.snake.snake, (torch.randn(2, 3, device=DEVICE, requires_grad=True),))


def test_the_stubs_are_current():
    assert Path(__file__).with_name("snake.pyi").read_text() == snake.type_stubs()
