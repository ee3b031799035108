"""Launches by name. WARPLOOM_TEST_CLI names the `warploom` command."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from warploom_torch import Bundle, BundleError

FIRST_VERSION = Path(__file__).parents[2] / "tests/fixtures/bundle-v1"


def exported(folder, *arguments):
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    subprocess.run([os.environ["WARPLOOM_TEST_CLI"], "export", *arguments, "--arch", arch, "-o", folder], check=True)
    return Bundle(folder)


def test_the_first_version_opens():
    bundle = Bundle(str(FIRST_VERSION))
    assert bundle.names == ["axpy"]
    for arguments, cause in [((2.0, torch.ones(1), torch.ones(1)), "on one GPU"), (("x",), "must be a tensor")]:
        with pytest.raises(BundleError, match=cause):
            bundle.launch("axpy", *arguments)
    bundle.check()


def test_damage_is_named(tmp_path):
    text = (FIRST_VERSION / "bundle.json").read_text()
    for file, contents, cause in [
        ("axpy.cubin", "cut", "damaged"),
        ("bundle.json", text[:100], "cannot open"),
        ("bundle.json", json.dumps(json.loads(text) | {"version": 2}), "version"),
    ]:
        (shutil.copytree(FIRST_VERSION, tmp_path, dirs_exist_ok=True) / file).write_text(contents)
        with pytest.raises(BundleError, match=cause):
            Bundle(tmp_path)


def test_the_first_version_launches(gpu):
    bundle, x, y = Bundle(FIRST_VERSION), torch.arange(300.0, device=gpu), torch.ones(300, device=gpu)
    version = y._version
    bundle.launch("axpy", 2, x, y)
    assert_close(y, 2 * x + 1)
    assert y._version > version
    with pytest.raises(BundleError, match="overlaps"):
        bundle.launch("axpy", 2.0, y, y)


def test_an_exported_gemm(gpu, tmp_path):
    bundle = exported(tmp_path, "gemm")
    a, b, d = (torch.randint(-2, 3, it, device=gpu).bfloat16() for it in [(200, 64), (264, 64), (200, 264)])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        bundle.launch("gemm", a, b.T, d)
    graph.replay()
    assert_close(d, a @ b.T)
    for name, arguments, cause in [
        ("gemm", (a, b.T), "takes 3 tensors"),
        ("gemm", (a.half(), b.T, d), "needs bf16, not f16"),
        ("gemm", (a[:, 1:], b.T[1:], d), "multiples of 16 bytes"),
        ("gemm", (a[:, :32], b.T, d), r"(?s)in kernel `\w*gemm`.*\.rs:\d+"),
        ("gem", (a, b.T, d), "no kernel"),
    ]:
        with pytest.raises(BundleError, match=cause):
            bundle.launch(name, *arguments)
    bundle.check()
