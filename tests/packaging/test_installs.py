"""What pip installs works with the checkout out of reach."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnx
import pytest
from support.onnx_models import single

import sorus

ROOT = Path(__file__).parents[2]
RUN_MODEL = """
import numpy, sorus
print(sorus.__file__)
print(sorus.InferenceSession("model.onnx").run(None, {"x": numpy.float32([-1, 2])})[0])
"""


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_install_works(requirement, folder):
    site = folder / "site"
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement)
    assert (site / "sorus" / "py.typed").is_file()
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "sorus"}

    # With -S, Python reads no .pth file, and so can't fall back on the editable install.
    paths = [site, sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PATH": ""}

    def python(*arguments):
        return output_of(sys.executable, "-S", *arguments, cwd=folder, env=environment)

    onnx.save(single("Relu", {"x": [2]}), folder / "model.onnx")
    assert python("-c", RUN_MODEL).splitlines() == [str(site / "sorus" / "__init__.py"), "[0. 2.]"]
    assert python(site / "bin" / "sorus", "--version") == f"sorus {sorus.__version__}\n"


def test_a_built_wheel_works(tmp_path):
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*-py3-none-any.whl")
    assert_install_works(wheel, tmp_path)


@pytest.mark.skipif(
    not ((ROOT / ".git").exists() and shutil.which("git")),
    reason="this tree is not a git checkout, or git is missing, so there is no HEAD to install",
)
def test_an_install_from_git_works(tmp_path):
    commit = output_of("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    assert_install_works(f"git+{ROOT.as_uri()}@{commit}", tmp_path)
