import torch

def synchronize() -> None:
    'Waits for each GPU that this module has used, and raises if a check failed in one of its kernels.'

def type_stubs() -> str:
    'The text of a `.pyi` file for this module.'

def snake(x: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    '`x + sin²(alpha·x) / alpha`, for a matrix with any strides.'

def snake_backward(x: torch.Tensor, alpha: float, d_y: torch.Tensor) -> torch.Tensor:
    'Its parameters are found by name: `x` and `alpha` are saved, and `d_y` is the gradient of `y`.'
